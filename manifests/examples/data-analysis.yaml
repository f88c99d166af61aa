# A file goes in, and a number and a plot come out.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: data-analysis
spec:
  model:
    name: gpt-5-mini
    endpointRef: {name: examples}
  prompt: |
    heating.csv, in the input directory, has a year of a house's gas use. Fit a line to gas use against
    outdoor temperature, leaving out any month with no reading. Plot the months and the line as
    heating.png, 800 by 500 pixels, in the output directory. Answer with the kWh that one degree
    colder adds to a month, to one decimal place.
  inputs:
    # Small files fit in the manifest. Others can come from a ConfigMap, an upload or another run.
    - path: heating.csv
      text: |
        month,celsius,kwh
        Jan,2.1,1890
        Feb,3.4,1705
        Mar,6.2,1460
        Apr,9.8,1010
        May,13.5,640
        Jun,16.9,
        Jul,18.6,150
        Aug,18.1,175
        Sep,14.7,490
        Oct,10.6,965
        Nov,6.0,1420
        Dec,3.0,1810
  limits:
    maxSteps: 20
