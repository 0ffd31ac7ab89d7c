groups:
  - name: oddsift-queue
    rules:
      - alert: OddsiftNoWorker
        # A stopped worker is removed from service discovery, so `up == 0` would never match.
        expr: oddsift_workers == 0 or on () absent(oddsift_model_load_failed)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is running, or Prometheus scrapes none.
          description: Jobs stay queued in Redis. Read the last worker's log, and start a worker.

      - alert: OddsiftBacklogGrowing
        expr: deriv(oddsift_queue_depth[5m]) > 0 and oddsift_oldest_job_age_seconds > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Jobs arrive faster than they are scored.
          description: Run `oddsift status`. If it reports no problem, add workers or send larger jobs.

      - alert: OddsiftSlowJobs
        expr: >-
          max by (queue) (oddsift_oldest_job_age_seconds) > 60
          or histogram_quantile(0.95, sum by (queue, le) (rate(oddsift_queue_wait_seconds_bucket[5m]))) > 60
          or histogram_quantile(0.95, sum by (queue, le) (rate(oddsift_scoring_seconds_bucket[5m]))) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Jobs wait for over a minute, or a slice of a job takes over ten seconds to score.
          description: Run `oddsift status`. Add workers, or give them more CPU cores or a GPU.

      - alert: OddsiftFailedJobs
        # Fires until the jobs are retried or dropped, because their images have not been scored.
        expr: oddsift_failed_jobs > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Jobs have failed, and are deleted after 7 days.
          description: Run `oddsift failed` for the causes, and then `--retry` or `--drop` them.

      - alert: OddsiftConsumerLagging
        expr: oddsift_consumer_lag_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A consumer group is lagging, and Redis retains every outlier that it has not acknowledged.
          description: Start its consumer, or remove the group with `oddsift drop-group`.

      - alert: OddsiftOutliersDropped
        # A worker can count a drop before its first scrape, and `oddsift web` may not be running.
        expr: >-
          max by (queue) (increase(oddsift_outliers_dropped_total[60m])) > 0
          or max by (queue) (delta(oddsift_dropped_outliers[60m])) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Outliers were dropped unread, because the queue has no consumer group.
          description: Read them with `Client.outliers`, or raise maxmemory or `--outlier-cap`.

      - alert: OddsiftRedisNearlyFull
        expr: oddsift_memory_used_bytes / oddsift_memory_budget_bytes > 0.8
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Redis is near its memory limit, at which submits block or unread outliers are dropped.
          description: Run `oddsift status` to see what uses the memory. Free it, or raise maxmemory.

      - alert: OddsiftRedisDown
        expr: oddsift_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Redis is unreachable, or rejects the connection.
          description: Read the cause in the log of `oddsift web`, and start Redis or correct the URL.

      - alert: OddsiftQueueUnwatched
        expr: absent(oddsift_redis_up)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The queue metrics are missing, so most other alerts can't fire.
          description: Start `oddsift web`, and check its address and password in Prometheus.

  - name: oddsift-model
    rules:
      - alert: OddsiftAnomalyRateHigh
        # The threshold is 5 times the class's target false positive rate, capped at that rate + 0.2
        # so that a high target can still exceed it.
        expr: >-
          queue_label:oddsift_anomaly_rate:ratio5m
          > max by (queue, label) (oddsift_false_alarm_rate + clamp_max(4 * oddsift_false_alarm_rate, 0.2))
          and queue_label:oddsift_images_scored:increase5m >= 100
          and queue_label:oddsift_outliers:increase5m >= 10
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A class's anomaly rate is far above its target false positive rate.
          description: >-
            Inspect the class on the review page. If the images are defective, fix their source. If they
            are normal, run `oddsift calibrate` on recent images, and publish the model.

      - alert: OddsiftScoreDrift
        expr: queue:oddsift_score_drift:distance > queue:oddsift_score_drift:limit
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The score distribution has drifted from the calibration distribution.
          description: >-
            Check the scanner, the lighting and the preparation. If the change is permanent, run
            `oddsift calibrate` on recent normal images, or retrain, and publish the model.

      - alert: OddsiftClassDrift
        expr: queue:oddsift_class_drift:distance > queue:oddsift_class_drift:limit
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The class distribution has drifted from the calibration distribution.
          description: >-
            Check what the producers send. If the new distribution is expected, run
            `oddsift calibrate` on recent normal images, and publish the model.

      - alert: OddsiftMixedModels
        expr: count by (queue) (count by (queue, version) (oddsift_model_info)) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Workers serve different model versions.
          description: Find the outdated worker with `oddsift status`, read its log, and restart it.

      - alert: OddsiftModelNotLoaded
        expr: oddsift_model_load_failed == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A worker can't load the published model.
          description: Read its log. Publish the model again, or run `oddsift rollback`.
