apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: gvisor
handler: runsc
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local-path
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
provisioner: e2e.agentrun.dev/local-path
# With WaitForFirstConsumer the scheduler polls for the binding, which adds a second to each pod.
volumeBindingMode: Immediate
