# Cases for `promtool test rules`. The test puts the rules that the chart renders beside this file.
rule_files: [rules.yaml]
tests:
  - name: a healthy installation with a standby, and then one that loses its leader and its gateway
    interval: 1m
    input_series:
      - {series: 'agentrun_leader{pod="a"}', values: 1+0x40 0+0x20}
      - {series: 'agentrun_leader{pod="b"}', values: 0+0x60}
      - {series: 'agentrun_tokens_total{type="input"}', values: 0+9x40 stale}
      - {series: 'agentrun_runs{phase="Running",reason="Working"}', values: 5+0x60}
      - {series: 'agentrun_runs{phase="Pending",reason="WaitingForRun"}', values: 5+0x60}
      - {series: 'agentrun_model_requests_total{outcome="ok"}', values: 0+9x60}
      - {series: 'agentrun_model_requests_total{outcome="rate_limited"}', values: 0+1x60}
      - {series: 'agentrun_reconcile_errors_total{kind="AgentRun",error="Refused"}', values: 0 1 2+0x58}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 40m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="AgentRunNoLeader"}', value: 1}
          - {labels: '{alertname="AgentRunGatewayDown"}', value: 1}
  - name: lasting trouble of every other kind
    interval: 1m
    input_series:
      - {series: agentrun_leader, values: 1+0x40}
      - {series: 'agentrun_tokens_total{type="input"}', values: 0+0x40}
      - {series: 'agentrun_runs{phase="Pending",reason="QuotaExceeded"}', values: 2+0x40}
      - {series: 'agentrun_runs_finished_total{phase="Failed",reason="NotIsolated"}', values: 0+0x35 1+0x5}
      - {series: 'agentrun_model_requests_total{outcome="ok"}', values: 0+1x40}
      - {series: 'agentrun_model_requests_total{outcome="server_error"}', values: 0+1x40}
      - {series: 'agentrun_gateway_refusals_total{status="503"}', values: 0+1x40}
      - {series: 'agentrun_reconcile_errors_total{kind="AgentRun",error="Refused"}', values: 0+1x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="AgentRunGatewayUnavailable"}', value: 1}
          - {labels: '{alertname="AgentRunModelErrors"}', value: 1}
          - {labels: '{alertname="AgentRunNotIsolated"}', value: 1}
          - {labels: '{alertname="AgentRunReconcileErrors"}', value: 1}
          - {labels: '{alertname="AgentRunsBlocked"}', value: 1}
