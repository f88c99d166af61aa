# The model writes the notes as MIDI, and a synthesiser plays them.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: music
spec:
  model:
    name: gpt-5-mini
    endpointRef: {name: examples}
  prompt: |
    Compose a cheerful jingle in C major, with a melody and a bass line. Write it as jingle.mid with
    Python's mido, play that with fluidsynth, which has a General MIDI soundfont, and encode it with
    ffmpeg as jingle.mp3, five seconds long. Leave both files in the output directory.
  sandbox:
    profileRef: {name: media}
  limits:
    maxSteps: 30
