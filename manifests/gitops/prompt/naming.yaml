# Kustomize adds a generated ConfigMap's hash wherever its name is referred to. This makes the run's name such a place.
nameReference:
  - kind: ConfigMap
    fieldSpecs:
      - {kind: AgentRun, path: metadata/name}
