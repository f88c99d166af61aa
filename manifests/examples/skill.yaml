# A skill teaches the model a procedure. The prompt holds only its name and description; the model
# loads the rest when a task calls for it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shipping-quote
data:
  SKILL.md: |
    ---
    name: shipping-quote
    description: Prices a parcel by our tariff. Use it for any question about the cost of shipping.
    ---
    1. Find the destination's rate in references/rates.md.
    2. Run `python scripts/quote.py RATE KG LENGTH WIDTH HEIGHT` in this skill's folder, with sizes in cm.
    3. Give the price as the script prints it.
  rates.md: |
    | Destination | EUR per kg |
    |---|---|
    | Belgium, France, Germany | 1.20 |
    | Italy, Portugal, Spain | 1.85 |
    | Iceland, Norway | 3.40 |
  quote.py: |
    import math
    import sys

    HANDLING_EUR = 4
    rate, kg, length, width, height = map(float, sys.argv[1:])
    # A bulky parcel pays for its volume.
    billed_kg = math.ceil(max(kg, length * width * height / 5000))
    print(f"EUR {HANDLING_EUR + rate * billed_kg:.2f}")
---
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: skill
spec:
  model:
    name: gpt-5-mini
    endpointRef: {name: examples}
  prompt: What does it cost to send a 3 kg parcel of 50 by 40 by 30 cm to Norway?
  agent:
    skills:
      # The folder has the skill's name. A ConfigMap's keys can't hold a slash, so items gives the paths.
      - path: shipping-quote
        configMap:
          name: shipping-quote
          items:
            - {key: SKILL.md, path: SKILL.md}
            - {key: rates.md, path: references/rates.md}
            - {key: quote.py, path: scripts/quote.py}
  limits:
    maxSteps: 15
