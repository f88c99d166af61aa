apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "agentrun.metadata" (list . "store") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.store.size | quote }}}
