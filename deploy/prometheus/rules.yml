groups:
  - name: oddsift-traffic
    rules:
      - record: queue:oddsift_images_scored:rate1m
        expr: sum by (queue) (rate(oddsift_images_scored_total[1m]))
      - record: queue:oddsift_anomaly_rate:ratio1m
        expr: >-
          sum by (queue) (rate(oddsift_outliers_total[1m]))
          / (queue:oddsift_images_scored:rate1m > 0)
      - record: queue_label:oddsift_images_scored:increase5m
        expr: sum by (queue, label) (increase(oddsift_images_scored_total[5m]))
      - record: queue_label:oddsift_outliers:increase5m
        expr: sum by (queue, label) (increase(oddsift_outliers_total[5m]))
      - record: queue_label:oddsift_anomaly_rate:ratio5m
        expr: >-
          queue_label:oddsift_outliers:increase5m
          / (queue_label:oddsift_images_scored:increase5m > 0)

  # docs/monitoring.md explains the two distances and their limits.
  - name: oddsift-drift
    rules:
      # The `recent` window is 15 minutes, or 6 hours if 15 minutes contain too few images.
      - record: queue:oddsift_images_scored:few_in_6h
        expr: >-
          sum by (queue) (increase(oddsift_images_scored_total[6h])) < 10000
          unless sum by (queue) (increase(oddsift_images_scored_total[15m])) > 1000
      - record: queue_label:oddsift_images_scored:recent
        expr: >-
          sum by (queue, label) (increase(oddsift_images_scored_total[6h]))
          and on (queue) queue:oddsift_images_scored:few_in_6h
          or sum by (queue, label) (increase(oddsift_images_scored_total[15m]))
      - record: queue_le:oddsift_score_excess:recent
        expr: >-
          sum by (queue, le) (increase(oddsift_score_bucket[6h]))
          - sum by (queue, le) (increase(oddsift_expected_score_bucket[6h]))
          and on (queue) queue:oddsift_images_scored:few_in_6h
          or sum by (queue, le) (increase(oddsift_score_bucket[15m]))
          - sum by (queue, le) (increase(oddsift_expected_score_bucket[15m]))
      - record: queue:oddsift_images_scored:recent
        expr: sum by (queue) (queue_label:oddsift_images_scored:recent) > 0
      - record: queue_label:oddsift_class_share:recent
        expr: >-
          queue_label:oddsift_images_scored:recent
          / on (queue) group_left queue:oddsift_images_scored:recent
      # The effective sample size. Consecutive images are correlated (for example, one writer's
      # form), so 50 images count as one independent sample.
      - record: queue:oddsift_draws:recent
        expr: queue:oddsift_images_scored:recent / 50
      - record: queue_label:oddsift_calibration_images:max
        expr: max by (queue, label) (oddsift_calibration_images)
      - record: queue:oddsift_calibration_images:sum
        expr: sum by (queue) (queue_label:oddsift_calibration_images:max)

      # The Kolmogorov-Smirnov distance, evaluated at the histogram's bucket boundaries.
      - record: queue:oddsift_score_drift:distance
        expr: >-
          max by (queue) (abs(queue_le:oddsift_score_excess:recent))
          / queue:oddsift_images_scored:recent
      - record: queue:oddsift_score_drift:limit
        expr: >-
          0.1 + 1.36 * sqrt(
            1 / queue:oddsift_draws:recent
            + sum by (queue) (
              queue_label:oddsift_class_share:recent ^ 2
              / clamp_min(queue_label:oddsift_calibration_images:max, 1)
            )
          )

      # The total variation distance between the recent and the calibration class distributions.
      - record: queue:oddsift_class_drift:distance
        expr: >-
          sum by (queue) (abs(
            queue_label:oddsift_class_share:recent
            - queue_label:oddsift_calibration_images:max
            / on (queue) group_left queue:oddsift_calibration_images:sum
          )) / 2
      - record: queue:oddsift_class_drift:limit
        expr: >-
          0.1 + 0.4 * sqrt(
            count by (queue) (queue_label:oddsift_calibration_images:max)
            * (1 / queue:oddsift_draws:recent + 1 / queue:oddsift_calibration_images:sum)
          )
