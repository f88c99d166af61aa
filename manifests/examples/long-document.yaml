# A document of 3 MB is too long for a prompt. As a file, it costs only the tokens of what the model
# chooses to read.
#
# The first run is a program with no model. It makes up a document; yours might fetch or convert one.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: logbook
spec:
  command:
    - python
    - -c
    - |
      import datetime, random
      random.seed(1)
      crews = ["the day shift", "the night shift", "the weekend crew", "a contractor"]
      jobs = ["inspected the seal", "replaced the seal", "replaced the bearing", "cleaned the filter"]
      with open("/workspace/output/logbook.txt", "w") as logbook:
          for entry in range(50_000):
              day = datetime.date(2010, 1, 1) + datetime.timedelta(days=entry // 10)
              crew, job, pump = random.choice(crews), random.choice(jobs), random.randrange(100, 600)
              print(f"On {day}, {crew} {job} of pump {pump}.", file=logbook)
---
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: long-document
spec:
  model:
    name: gpt-5-mini
    endpointRef: {name: examples}
  prompt: |
    logbook.txt, in the input directory, is a waterworks' maintenance record. On what date was the seal
    of pump 417 last replaced? Answer as YYYY-MM-DD.
  inputs:
    # This run waits, without a pod, until that one has succeeded.
    - fromRun: {name: logbook}
  limits:
    maxSteps: 20
    maxTotalTokens: 100000
