# Prepare a repository once, try ten fixes at the same time, and score each with tests that it never saw.
#
#   kubectl agentrun results ten-fixes
#   kubectl agentrun get-files abatch/ten-fixes --best    # ten-fixes/changes.patch
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: repository
spec:
  # Yours would take a git input, and install and build it. This one makes its own repository, and so has to
  # mark the commit that patches are made against.
  command:
    - sh
    - -ec
    - |
      cd input/app
      git init -q
      git add .
      git -c user.name=example -c user.email=example@example.com commit -qm "Parse durations"
      git update-ref refs/agentrun/base HEAD
  inputs:
    - path: app/.gitignore
      text: __pycache__
    - path: app/duration.py
      text: |
        UNITS = {"s": 1, "m": 60, "h": 360}


        def seconds(text):
            """The length of a duration such as 45s, 2h, 1h30m or 1.5h."""
            return int(text[:-1]) * UNITS[text[-1]]
  sandbox:
    workspace: {save: true}
---
apiVersion: agentrun.dev/v1alpha1
kind: AgentBatch
metadata:
  name: ten-fixes
spec:
  samples: 10
  parallelism: 10
  template:
    forkFrom: {name: repository}
    model:
      name: gpt-5-mini
      endpointRef: {name: examples}
    prompt: In input/app, duration.seconds does not do what its docstring says. Fix it.
    limits:
      maxSteps: 20
    score:
      method: Command
      # The tests run in a copy of each fork's final workspace.
      workspace: true
      # With -I, Python imports nothing that the agent left beside the script or in its home.
      command: [python3, -I, input/check.py]
      inputs:
        - path: check.py
          text: |
            import subprocess
            import sys

            CASES = {"45s": 45, "2h": 7200, "1h30m": 5400, "1.5h": 5400}
            # The agent's code sees only its own folder, and gets a minute.
            ISOLATE = ["/.agentrun/agent-executor", "isolate", "--seconds", "60", "--stdout", "--read", "input/app", "--"]


            def passes(text, expected):
                # The result is compared out here. Code can exit with 0 before an assert beside it is reached.
                code = f"import duration; print(float(duration.seconds({text!r})))"
                command = [*ISOLATE, "env", "PYTHONPATH=input/app", sys.executable, "-c", code]
                ran = subprocess.run(command, stdout=subprocess.PIPE)
                return ran.returncode == 0 and ran.stdout.split()[-1:] == [b"%.1f" % expected]


            print(sum(passes(*case) for case in CASES.items()) / len(CASES))
