# What the examples share. Apply it first, and put your provider's key in a Secret:
#
#   kubectl create secret generic model-key --from-literal=key="$OPENAI_API_KEY"
apiVersion: agentrun.dev/v1alpha1
kind: ModelEndpoint
metadata:
  name: examples
spec:
  # Or OpenAIResponses, or Anthropic.
  protocol: OpenAIChat
  # For a server of your own, give the URL that pods use, such as http://vllm.llm:8000/v1.
  baseUrl: https://api.openai.com/v1
  # Remove this if the server needs no key.
  apiKeySecretRef: {name: model-key, key: key}
---
# The sandbox of the poster, the music and the video. System tools come from the image, so these runs
# need neither root nor egress.
apiVersion: agentrun.dev/v1alpha1
kind: SandboxProfile
metadata:
  name: media
spec:
  # Where `make push` put it. On the local cluster, use the value of $AGENTRUN_MEDIA_IMAGE.
  image: localhost/agentrun-media:0.1.0
  resources:
    limits: {cpu: 2, memory: 2Gi}
