# Grafana's JSON model, as YAML. The chart makes a time series of each panel, three to a row.
title: skysweep
uid: skysweep
schemaVersion: 39
refresh: 30s
time: {from: now-6h, to: now}
templating:
  list:
    - {name: datasource, type: datasource, query: prometheus}
    - name: cluster
      type: query
      datasource: {uid: "${datasource}"}
      query: label_values(ray_node_cpu_count, ray_io_cluster)
      refresh: 2
      includeAll: true
      multi: true
panels:
  - title: Steps per second
    expr: sum by (sweep) (rate(ray_skysweep_steps_total{ray_io_cluster=~"$cluster"}[2m]))
    legend: "{{sweep}}"
  - title: Trials
    expr: sum by (sweep, state) (ray_skysweep_trials{ray_io_cluster=~"$cluster"})
    legend: "{{sweep}} {{state}}"
  - title: Spool segments waiting for MLflow
    expr: sum by (sweep) (ray_skysweep_spool_pending{ray_io_cluster=~"$cluster"})
    legend: "{{sweep}}"
  - title: Simulators up
    expr: sum(ray_skysweep_airsim_up{ray_io_cluster=~"$cluster"})
    legend: up
  - title: Simulator frames per second
    expr: sum(rate(ray_skysweep_airsim_frames_total{ray_io_cluster=~"$cluster"}[2m]))
    legend: frames
  - title: Simulator step, 95th percentile
    expr: histogram_quantile(0.95, sum by (le) (rate(ray_skysweep_airsim_step_latency_seconds_bucket{ray_io_cluster=~"$cluster"}[5m])))
    legend: step
    unit: s
  - title: Simulator restarts in the last hour
    expr: sum by (simulator) (increase(ray_skysweep_airsim_restarts_total{ray_io_cluster=~"$cluster"}[1h])) > 0
    legend: "{{simulator}}"
  - title: CPU by pod
    expr: max by (pod) (ray_node_cpu_utilization{ray_io_cluster=~"$cluster"})
    legend: "{{pod}}"
    unit: percent
  - title: Memory by pod
    expr: max by (pod) (ray_node_mem_used{ray_io_cluster=~"$cluster"})
    legend: "{{pod}}"
    unit: bytes
