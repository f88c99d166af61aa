# A text model draws by writing SVG. One that can see images can also check what it drew.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: poster
spec:
  model:
    name: gpt-5-mini
    endpointRef: {name: examples}
  prompt: |
    Design a poster for "Night of the Stars", a free evening at the Hilltop Observatory on 12 August
    from 21:00. Draw it as poster.svg and render that with rsvg-convert as poster.png, 600 by 900
    pixels, both in the output directory. The DejaVu and Liberation fonts are installed. Make sure
    that no text overlaps or is cut off.
  sandbox:
    profileRef: {name: media}
  limits:
    maxSteps: 30
