# promtool test rules deploy/prometheus/alerts_test.yml
# In most cases the alert fires for the queue `faulty`. The other queues are near the threshold, and
# must not fire it.
rule_files: [rules.yml, alerts.yml]

tests:
  - name: no worker
    interval: 1m
    input_series:
      - {series: 'oddsift_workers{queue="faulty"}', values: 1 0x5}
      - {series: 'oddsift_workers{queue="restarted"}', values: 1 1 1 0 1 1}
      - {series: 'oddsift_model_load_failed{queue="restarted"}', values: 0x5}
    promql_expr_test:
      - expr: &no-worker count by (queue) (ALERTS{alertname="OddsiftNoWorker", alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - {expr: *no-worker, eval_time: 4m, exp_samples: &faulty [{labels: '{queue="faulty"}', value: 1}]}

  - name: the last worker is removed from service discovery while `oddsift web` is down
    interval: 1m
    input_series:
      - {series: 'oddsift_model_load_failed{queue="faulty"}', values: 0 0 stale}
      - {series: 'oddsift_redis_up{queue="faulty"}', values: 1 1 stale}
    promql_expr_test:
      - {expr: *no-worker, eval_time: 1m, exp_samples: []}
      - {expr: *no-worker, eval_time: 5m, exp_samples: &fires [{labels: "{}", value: 1}]}
      - expr: &unmonitored count(ALERTS{alertname="OddsiftQueueUnwatched", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - {expr: *unmonitored, eval_time: 5m, exp_samples: *fires}

  - name: backlog
    interval: 1m
    input_series:
      - {series: 'oddsift_queue_depth{queue="faulty"}', values: 0+10x15}
      - {series: 'oddsift_oldest_job_age_seconds{queue="faulty"}', values: 0+20x15}
      - {series: 'oddsift_queue_depth{queue="draining"}', values: 900-50x15}
      - {series: 'oddsift_oldest_job_age_seconds{queue="draining"}', values: 0+60x15}
      - {series: 'oddsift_queue_depth{queue="low latency"}', values: 0+1x15}
      - {series: 'oddsift_oldest_job_age_seconds{queue="low latency"}', values: 0.1x15}
    promql_expr_test:
      - expr: &backlog count by (queue) (ALERTS{alertname="OddsiftBacklogGrowing", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - {expr: *backlog, eval_time: 13m, exp_samples: *faulty}

  - name: slow jobs
    interval: 1m
    input_series:
      - {series: 'oddsift_oldest_job_age_seconds{queue="stuck"}', values: 0+60x10}
      - {series: 'oddsift_queue_wait_seconds_bucket{queue="waiting", le="60.0"}', values: 0+90x10}
      - {series: 'oddsift_queue_wait_seconds_bucket{queue="waiting", le="600.0"}', values: 0+100x10}
      - {series: 'oddsift_queue_wait_seconds_bucket{queue="waiting", le="+Inf"}', values: 0+100x10}
      - {series: 'oddsift_scoring_seconds_bucket{queue="scoring", le="10.0"}', values: 0x10}
      - {series: 'oddsift_scoring_seconds_bucket{queue="scoring", le="60.0"}', values: 0+2x10}
      - {series: 'oddsift_scoring_seconds_bucket{queue="scoring", le="+Inf"}', values: 0+2x10}
      - {series: 'oddsift_oldest_job_age_seconds{queue="fast"}', values: 30x10}
      - {series: 'oddsift_queue_wait_seconds_bucket{queue="fast", le="60.0"}', values: 0+99x10}
      - {series: 'oddsift_queue_wait_seconds_bucket{queue="fast", le="600.0"}', values: 0+100x10}
      - {series: 'oddsift_queue_wait_seconds_bucket{queue="fast", le="+Inf"}', values: 0+100x10}
    promql_expr_test:
      - expr: &slow count by (queue) (ALERTS{alertname="OddsiftSlowJobs", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: *slow
        eval_time: 9m
        exp_samples:
          - {labels: '{queue="stuck"}', value: 1}
          - {labels: '{queue="waiting"}', value: 1}
          - {labels: '{queue="scoring"}', value: 1}

  - name: failed jobs, until they are retried or dropped
    interval: 1m
    input_series:
      - {series: 'oddsift_failed_jobs{queue="faulty"}', values: 0 1x30 0x2}
      - {series: 'oddsift_failed_jobs{queue="healthy"}', values: 0x34}
    promql_expr_test:
      - expr: &failed count by (queue) (ALERTS{alertname="OddsiftFailedJobs", alertstate="firing"})
        eval_time: 30m
        exp_samples: *faulty
      - {expr: *failed, eval_time: 33m, exp_samples: []}

  - name: a lagging consumer group
    interval: 1m
    input_series:
      - {series: 'oddsift_consumer_lag_seconds{queue="faulty", group="review"}', values: 0+60x15}
      - {series: 'oddsift_consumer_lag_seconds{queue="steady", group="review"}', values: 200x15}
    promql_expr_test:
      - expr: &lagging count by (queue) (ALERTS{alertname="OddsiftConsumerLagging", alertstate="firing"})
        eval_time: 8m
        exp_samples: []
      - {expr: *lagging, eval_time: 12m, exp_samples: *faulty}

  - name: dropped outliers
    interval: 1m
    input_series:
      - {series: 'oddsift_outliers_dropped_total{queue="by-worker"}', values: 0 0 0 5x70}
      - {series: 'oddsift_outliers_dropped_total{queue="by-web"}', values: _ _ _ 5x70}
      - {series: 'oddsift_dropped_outliers{queue="by-web"}', values: 0 0 0 5x70}
      - {series: 'oddsift_dropped_outliers{queue="old drops"}', values: 9x73}
    promql_expr_test:
      - expr: &dropped count by (queue) (ALERTS{alertname="OddsiftOutliersDropped", alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: *dropped
        eval_time: 5m
        exp_samples:
          - {labels: '{queue="by-worker"}', value: 1}
          - {labels: '{queue="by-web"}', value: 1}
      - {expr: *dropped, eval_time: 70m, exp_samples: []}

  - name: Redis
    interval: 1m
    input_series:
      - {series: 'oddsift_memory_used_bytes{queue="faulty"}', values: 10 10 85x5}
      - {series: 'oddsift_memory_budget_bytes{queue="faulty"}', values: 100x7}
      - {series: 'oddsift_memory_used_bytes{queue="below limit"}', values: 75x7}
      - {series: 'oddsift_memory_budget_bytes{queue="below limit"}', values: 100x7}
      - {series: 'oddsift_redis_up{queue="faulty"}', values: 1 1 0x5}
      - {series: 'oddsift_redis_up{queue="restarted"}', values: 1 1 1 1 1 0 1}
    promql_expr_test:
      - expr: &full count by (queue) (ALERTS{alertname="OddsiftRedisNearlyFull", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - {expr: *full, eval_time: 5m, exp_samples: *faulty}
      - expr: &down count by (queue) (ALERTS{alertname="OddsiftRedisDown", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - {expr: *down, eval_time: 5m, exp_samples: *faulty}

  - name: a class's anomaly rate
    interval: 1m
    input_series:
      - {series: 'oddsift_images_scored_total{queue="faulty", label="7"}', values: 0+1000x15}
      - {series: 'oddsift_outliers_total{queue="faulty", label="7"}', values: 0+10x5 150+100x9}
      - {series: 'oddsift_false_alarm_rate{queue="faulty", label="7"}', values: 0.01x15}
      - {series: 'oddsift_images_scored_total{queue="faulty", label="1"}', values: 0+90000x15}
      - {series: 'oddsift_outliers_total{queue="faulty", label="1"}', values: 0+900x15}
      - {series: 'oddsift_false_alarm_rate{queue="faulty", label="1"}', values: 0.01x15}
      - {series: 'oddsift_images_scored_total{queue="high target rate", label="7"}', values: 0+1000x15}
      - {series: 'oddsift_outliers_total{queue="high target rate", label="7"}', values: 0+100x15}
      - {series: 'oddsift_false_alarm_rate{queue="high target rate", label="7"}', values: 0.05x15}
      - {series: 'oddsift_images_scored_total{queue="few images", label="7"}', values: 0+10x15}
      - {series: 'oddsift_outliers_total{queue="few images", label="7"}', values: 0+5x15}
      - {series: 'oddsift_false_alarm_rate{queue="few images", label="7"}', values: 0.01x15}
      - {series: 'oddsift_images_scored_total{queue="few outliers", label="7"}', values: 0+100x15}
      - {series: 'oddsift_outliers_total{queue="few outliers", label="7"}', values: 0+1x15}
      - {series: 'oddsift_false_alarm_rate{queue="few outliers", label="7"}', values: 0.001x15}
    promql_expr_test:
      - expr: &high count by (queue) (ALERTS{alertname="OddsiftAnomalyRateHigh", alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - {expr: *high, eval_time: 14m, exp_samples: *faulty}

  - name: score drift
    interval: 1m
    input_series:
      - {series: 'oddsift_images_scored_total{queue="faulty", label="7"}', values: 0+1000x45}
      - {series: 'oddsift_calibration_images{queue="faulty", label="7"}', values: 5000x45}
      - {series: 'oddsift_expected_score_bucket{queue="faulty", le="0.3"}', values: 0+500x45}
      - {series: 'oddsift_score_bucket{queue="faulty", le="0.3"}', values: 0+480x19 9600+200x25}
      - {series: 'oddsift_images_scored_total{queue="slow", label="7"}', values: 0+5x400}
      - {series: 'oddsift_calibration_images{queue="slow", label="7"}', values: 5000x400}
      - {series: 'oddsift_expected_score_bucket{queue="slow", le="0.3"}', values: 0+3x400}
      - {series: 'oddsift_score_bucket{queue="slow", le="0.3"}', values: 0+1x400}
      - {series: 'oddsift_images_scored_total{queue="small model", label="7"}', values: 0+1000x45}
      - {series: 'oddsift_calibration_images{queue="small model", label="7"}', values: 100x45}
      - {series: 'oddsift_expected_score_bucket{queue="small model", le="0.3"}', values: 0+500x45}
      - {series: 'oddsift_score_bucket{queue="small model", le="0.3"}', values: 0+280x45}
    promql_expr_test:
      - expr: &scores count by (queue) (ALERTS{alertname="OddsiftScoreDrift", alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - {expr: *scores, eval_time: 44m, exp_samples: *faulty}
      - {expr: *scores, eval_time: 5h, exp_samples: [{labels: '{queue="slow"}', value: 1}]}

  - name: class drift
    interval: 1m
    input_series:
      - {series: 'oddsift_images_scored_total{queue="faulty", label="a"}', values: 0+700x19 14000+400x35}
      - {series: 'oddsift_images_scored_total{queue="faulty", label="b"}', values: 0+300x19 6000+600x35}
      - {series: 'oddsift_calibration_images{queue="faulty", label="a"}', values: 3000x55}
      - {series: 'oddsift_calibration_images{queue="faulty", label="b"}', values: 1000x55}
      - {series: 'oddsift_images_scored_total{queue="idle", label="a"}', values: 5x55}
      - {series: 'oddsift_calibration_images{queue="idle", label="a"}', values: 3000x55}
    promql_expr_test:
      - expr: &classes count by (queue) (ALERTS{alertname="OddsiftClassDrift", alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - {expr: *classes, eval_time: 54m, exp_samples: *faulty}

  - name: models
    interval: 1m
    input_series:
      - {series: 'oddsift_model_info{queue="faulty", instance="a", version="old"}', values: 1x10}
      - {series: 'oddsift_model_info{queue="faulty", instance="b", version="new"}', values: 1x10}
      - {series: 'oddsift_model_info{queue="changed", instance="c", version="old"}', values: 1x6 stale}
      - {series: 'oddsift_model_info{queue="changed", instance="d", version="new"}', values: _x6 1x4}
      - {series: 'oddsift_model_info{queue="changed", instance="c", version="new"}', values: _x7 1x3}
      - {series: 'oddsift_model_load_failed{queue="faulty", instance="a"}', values: 0 0 1x8}
      - {series: 'oddsift_model_load_failed{queue="changed", instance="c"}', values: 0x5 1 0x3}
    promql_expr_test:
      - expr: &mixed count by (queue) (ALERTS{alertname="OddsiftMixedModels", alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - {expr: *mixed, eval_time: 7m, exp_samples: *faulty}
      - expr: &unloaded count by (queue) (ALERTS{alertname="OddsiftModelNotLoaded", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - {expr: *unloaded, eval_time: 7m, exp_samples: *faulty}
