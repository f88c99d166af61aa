# The model draws frames with code, and ffmpeg joins them.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: video
spec:
  model:
    name: gpt-5-mini
    endpointRef: {name: examples}
  prompt: |
    Make a three-second countdown from 3 to 1, with a ring that empties around each number and a beep
    each second. Draw the frames with Pillow, and encode them with ffmpeg as countdown.mp4 in the
    output directory: H.264 at 320 by 240 pixels, with AAC sound.
  sandbox:
    profileRef: {name: media}
  limits:
    maxSteps: 30
    # Encoding can outlast the default of two minutes for a command.
    commandTimeoutSeconds: 600
