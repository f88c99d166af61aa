{{- range $component := list "controller" "gateway" }}
{{- $this := list $ $component }}
{{- $values := get $.Values $component }}
{{- $isGateway := eq $component "gateway" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "agentrun.metadata" $this | nindent 2 }}
spec:
  replicas: {{ dig "replicas" 1 $values }}
  {{- if $isGateway }}
  # The store's volume can be mounted on one node at a time.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels:
      {{- include "agentrun.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "agentrun.selector" $this | nindent 8 }}
      annotations:
        agentrun.dev/config-checksum: {{ include "agentrun.config" $ | sha256sum | quote }}
        {{- with $values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "agentrun.name" $ }}-{{ $component }}
      enableServiceLinks: false
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets: [{{ range . }}{name: {{ quote . }}}, {{ end }}]
      {{- end }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ $component }}
          image: {{ include "agentrun.image" (list $ "operator") | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [/agentrun-{{ $component }}, /etc/agentrun/config.yaml]
          env:
            - {name: RUST_LOG, value: {{ $.Values.logLevel | quote }}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- with and $isGateway $values.proxy.secretName }}
            - {name: PROXY_USERNAME, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: username}}}
            - {name: PROXY_PASSWORD, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: password}}}
            {{- end }}
          ports:
            {{- if $isGateway }}
            - {name: runner, containerPort: 8080}
            - {name: reader, containerPort: 8081}
            - {name: canary, containerPort: 8082}
            {{- end }}
            - {name: admin, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 1
            failureThreshold: 15
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            {{- toYaml $values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/agentrun, readOnly: true}
            {{- if $isGateway }}
            - {name: store, mountPath: /var/lib/agentrun}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "agentrun.name" $ }}-config}
        {{- if $isGateway }}
        - name: store
          persistentVolumeClaim: {claimName: {{ include "agentrun.name" $ }}-store}
        {{- end }}
{{- end }}
