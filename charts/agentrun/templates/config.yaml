apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "agentrun.metadata" (list . "config") | nindent 2 }}
data:
  config.yaml: |
    {{- include "agentrun.config" . | nindent 4 }}
