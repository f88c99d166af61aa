# Each version of prompt.md is one run, named after its hash: kubectl apply -k manifests/gitops/prompt
resources: [run.yaml]
configMapGenerator:
  - name: report
    files: [prompt=prompt.md]
configurations: [naming.yaml]
replacements:
  - source: {kind: ConfigMap, name: report, fieldPath: data.prompt}
    targets:
      - select: {kind: AgentRun}
        fieldPaths: [spec.prompt]
