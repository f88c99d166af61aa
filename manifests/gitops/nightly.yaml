# A new run every night. The Job follows it, so the Job's log has the steps and the answer, and the Job fails if the
# run does. It uses the ModelEndpoint of manifests/examples/endpoint.yaml.
apiVersion: v1
kind: ConfigMap
metadata:
  name: nightly
data:
  run.yaml: |
    apiVersion: agentrun.dev/v1alpha1
    kind: AgentRun
    metadata:
      generateName: nightly-
    spec:
      prompt: Work out how many days are left in this year.
      model: {name: gpt-5-mini, endpointRef: {name: examples}}
      sandbox:
        workspace: {retain: OnFailure}
      limits: {deadlineSeconds: 3600}
      # This is safe here because the run itself is not in git, so no sync brings it back.
      ttlSecondsAfterFinished: 604800
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
spec:
  schedule: 0 3 * * *
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A second try would be a second run, and paid for again.
      backoffLimit: 0
      template:
        spec:
          serviceAccountName: nightly
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: run
              # Where `make push` put it. On the local cluster, use the value of $AGENTRUN_CLI_IMAGE.
              image: localhost/agentrun-cli:0.1.0
              args: [run, --filename, /nightly/run.yaml, --output-dir, /output]
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: nightly, mountPath: /nightly}
                - {name: output, mountPath: /output}
          volumes:
            - {name: nightly, configMap: {name: nightly}}
            - {name: output, emptyDir: {}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nightly
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nightly
rules:
  - {apiGroups: [agentrun.dev], resources: [agentruns], verbs: [create, patch, get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nightly
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nightly}
subjects:
  - {kind: ServiceAccount, name: nightly}
