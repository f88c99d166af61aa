apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  # The same as the generated ConfigMap's.
  name: report
spec:
  prompt: Kustomize puts prompt.md here.
  # The ModelEndpoint of manifests/examples/endpoint.yaml.
  model: {name: gpt-5-mini, endpointRef: {name: examples}}
