# A question that is hard to answer by thinking and easy with a few lines of code.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: mathematics
spec:
  model:
    name: gpt-5-mini
    endpointRef: {name: examples}
  prompt: |
    Call a prime reversible if writing its decimal digits backwards gives a different prime, as with
    13 and 31. How many reversible primes are there below 100,000, and which is the largest?
  agent:
    tools: [python, submit]
    # An answer of any other shape goes back to the model, so a program can rely on status.result.answer.
    answerSchema:
      type: object
      required: [count, largest]
      additionalProperties: false
      properties:
        count: {type: integer}
        largest: {type: integer}
  limits:
    maxSteps: 15
