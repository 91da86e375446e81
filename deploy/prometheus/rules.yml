# docs/alerts.md explains each alert. After an edit, run `python -m deploy.generate` to update
# the copy for Kubernetes.
#
# Only severity `critical` is meant to page. Replicas each hold a whole answer, so they are
# folded with `max without (instance, pod)` and never summed.
groups:
  - name: rocstream-quality
    rules:
      # The lowest ROC AUC that is acceptable. For one model, add a rule like this in any file:
      #
      # - record: rocstream:roc_auc_floor
      #   labels: {model: fraud}
      #   expr: "0.85"
      - record: rocstream:roc_auc_floor
        expr: "0.55"

      # The floor of each running model. A model whose floor is 0 is left out, and never pages.
      - record: rocstream:model_floor
        expr: |
          (
              0 * max without (instance, pod, window) (rocstream_window_events)
                + on (model) group_left () max by (model) (rocstream:roc_auc_floor)
            or
              0 * max without (instance, pod, window) (rocstream_window_events)
                + on () group_left () max(rocstream:roc_auc_floor{model=""})
          ) > 0

      # A multiclass model has intervals for its classes only. The mean of their ends is at least
      # as wide as an interval of the macro mean, so it errs towards silence.
      - record: rocstream:roc_auc_upper
        expr: |
          max without (instance, pod) (
            rocstream_roc_auc_upper or avg without (class) (rocstream_class_roc_auc_upper)
          )
      - record: rocstream:roc_auc_lower
        expr: |
          max without (instance, pod) (
            rocstream_roc_auc_lower or avg without (class) (rocstream_class_roc_auc_lower)
          )

      # The windows with enough positives and negatives to be judged.
      - record: rocstream:judged_window_events
        expr: |
          max without (instance, pod, class) (
              (rocstream_window_events >= rocstream_window_positives + 20
                and rocstream_window_positives >= 20)
            or
              (rocstream_class_window_events >= rocstream_class_window_positives + 20
                and rocstream_class_window_positives >= 20)
          )

      # A model that has been silent for half an hour while another goes on, as after a rollback.
      # Its windows keep their last values, which are no longer news.
      - record: rocstream:model_stopped
        expr: |2
            max without (instance, pod) (
              rocstream_last_event_timestamp_seconds - rocstream_last_event_timestamp_seconds offset 30m
            ) == 0
          and ignoring (model)
            max without (instance, pod, model) (changes(rocstream_last_event_timestamp_seconds[30m])) > 0

      # One alert for each open incident, told apart by its slot. Its kinds, causes and start can
      # change while it lasts. So they are no labels of the alert, which would page again for each
      # change. For the same reason the last value stands while no replica answers, as during a
      # restart. Where only the model's own gauge is kept, the alert has no slot.
      - alert: RocstreamIncident
        expr: |2
            (
                (
                    max without (instance, pod) (rocstream_incident_open)
                  or
                    max without (instance, pod) (last_over_time(rocstream_incident_open[15m]))
                )
              or ignoring (slot)
                (
                    max without (instance, pod) (rocstream_incident)
                  or
                    max without (instance, pod) (last_over_time(rocstream_incident[15m]))
                )
            ) == 1
          unless on (model)
            rocstream:roc_auc_floor == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          runbook_url: docs/alerts.md#rocstreamincident
          summary: >-
            {{- $of := printf "{job=%q, model=%q, slot=%q}" $labels.job $labels.model $labels.slot -}}
            {{ $labels.model }} has an incident
            {{- range $i, $kind := printf "max by (kind) (rocstream_incident_kind%s)" $of | query | sortByLabel "kind" }}
            {{- if $i }},{{ else }} of{{ end }} {{ $kind.Labels.kind }}{{ end }}
            {{- range $i, $cause := printf "max by (field, segment) (rocstream_incident_cause%s)" $of | query | sortByLabel "segment" }}
            {{- if $i }} and{{ else }} in{{ end }} {{ or $cause.Labels.field "segment" | reReplaceAll "^model_version$" "version" }} {{ $cause.Labels.segment }}{{ end }}
            {{- range printf "min(rocstream_incident_began_timestamp_seconds%s)" $of | query }}, from about {{ (toTime .Value).Format "2006-01-02 15:04" }} UTC{{ end }}.
            {{- range printf "max(rocstream_incident_confirmed%s) == 0" $of | query }} Labels have not confirmed it yet.{{ end }}

      # A long window stays low long after a repair or a rollback, so the shortest one can end the
      # alert. A model that is usually over its floor has a poor hour now and then, so its longest
      # window must be low too. And if it has had a recent incident, that has paged already.
      - alert: RocstreamAucLow
        expr: |2
            min without (window) (rocstream:roc_auc_upper and rocstream:judged_window_events)
              < rocstream:model_floor
          unless
            max without (window) (
              rocstream:roc_auc_lower and bottomk without (window) (1, rocstream:judged_window_events)
            ) > rocstream:model_floor
          unless
            (
                max without (instance, pod, kind) (
                    rocstream_drift_reference{kind="roc_auc"}
                  or
                    avg without (class) (rocstream_class_drift_reference{kind="roc_auc"})
                ) > rocstream:model_floor
              and
                (
                    max without (instance, pod) (max_over_time(rocstream_incident[7d])) == 1
                  or
                    max without (window) (
                      rocstream:roc_auc_upper and topk without (window) (1, rocstream:judged_window_events)
                    ) >= rocstream:model_floor
                )
            )
          unless
            rocstream:model_stopped
        for: 10m
        labels:
          severity: critical
        annotations:
          runbook_url: docs/alerts.md#rocstreamauclow
          summary: 'ROC AUC of {{ $labels.model }} is under its floor: at most {{ printf "%.3f" $value }}.'

      # An episode that does harm is part of an incident. These two are for the record.
      - alert: RocstreamQualityDrift
        expr: max without (instance, pod) (rocstream_drift{kind=~"roc_auc|calibration"}) == 1
        for: 30m
        labels:
          severity: info
        annotations:
          runbook_url: docs/alerts.md#rocstreamqualitydrift
          summary: "{{ $labels.model }} is worse than usual in {{ $labels.kind }}."

      - alert: RocstreamPopulationDrift
        expr: max without (instance, pod) (rocstream_drift{kind=~"score|prevalence"}) == 1
        for: 1h
        labels:
          severity: info
        annotations:
          runbook_url: docs/alerts.md#rocstreampopulationdrift
          summary: "The {{ $labels.kind }} of {{ $labels.model }} has left its usual range."

      - alert: RocstreamTooFewLabels
        expr: |2
            rocstream:model_floor
          unless
            max without (window) (rocstream:judged_window_events)
          unless
            rocstream:model_stopped
        for: 6h
        labels:
          severity: warning
        annotations:
          runbook_url: docs/alerts.md#rocstreamtoofewlabels
          summary: "No window of {{ $labels.model }} has enough of each class to judge ROC AUC."

  - name: rocstream-stream
    rules:
      # Before the first event there is no timestamp, so this asks for a recent one. A monitor
      # inside another server has neither a timestamp nor a version, so its count of events tells.
      - alert: RocstreamStreamStale
        expr: |2
            max without (instance, pod) (rocstream_series and ignoring (version) rocstream_build_info)
          unless
            max without (instance, pod) (rocstream_last_read_timestamp_seconds) > time() - 300
          or
            max without (instance, pod) (
                abs(rocstream_events_total - rocstream_events_total offset 5m)
              unless ignoring (version)
                rocstream_build_info
            ) == 0
        for: 25m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/alerts.md#rocstreamstreamstale
          summary: "{{ $labels.job }} reads no usable events, so its results stand still."

      - alert: RocstreamModelQuiet
        expr: |2
            time() - max without (instance, pod) (rocstream_last_event_timestamp_seconds) > 3600
          unless ignoring (model)
            max without (instance, pod) (rocstream_last_read_timestamp_seconds) <= time() - 300
        for: 15m
        labels:
          severity: info
        annotations:
          runbook_url: docs/alerts.md#rocstreammodelquiet
          summary: "The newest event of {{ $labels.model }} is over an hour old."

      # Windows end at the newest labelled event. A day and a bit lets daily batches of labels pass.
      - alert: RocstreamResultsFrozen
        expr: |2
            max without (instance, pod) (changes(rocstream_window_end_timestamp_seconds[26h])) == 0
          and
            max without (instance, pod) (rocstream_window_end_timestamp_seconds offset 26h)
          and
            max without (instance, pod) (increase(rocstream_events_total[1h])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/alerts.md#rocstreamresultsfrozen
          summary: "{{ $labels.job }} has had no newer label for a day, so its results stand still."

      # The hold is longer than the range, so that one burst of bad events passes unreported.
      - alert: RocstreamEventsRejected
        expr: |
          max without (instance, pod) (
              (sum without (reason) (increase(rocstream_rejected_events_total[10m])) >= 10)
            /
              increase(rocstream_events_total[10m])
          ) > 0.01
        for: 15m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/alerts.md#rocstreameventsrejected
          summary: "{{ $labels.job }} rejects {{ humanizePercentage $value }} of its events."

      - alert: RocstreamSeriesOverflow
        expr: max without (instance, pod) (increase(rocstream_overflow_events_total[10m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/alerts.md#rocstreamseriesoverflow
          summary: "{{ $labels.job }} has no room for another {{ $labels.level }}."

  - name: rocstream-join
    rules:
      - record: rocstream:join_labels:increase1h
        expr: max without (instance, pod) (increase(rocstream_join_labels_total[1h]))

      # A silent hour is news only if labels came in every hour of the day before, and for long
      # enough that they were not one backlog. The silence itself soon enters that day, so a
      # firing alert keeps itself on until a label comes.
      - alert: RocstreamLabelsStopped
        expr: |2
            rocstream:join_labels:increase1h == 0
          and
            (
                max without (instance, pod) (increase(rocstream_join_predictions_total[1h])) > 0
                  and quantile_over_time(0.02, rocstream:join_labels:increase1h[1d] offset 90m) >= 20
                  and rocstream:join_labels:increase1h offset 3h >= 20
              or
                max without (alertname, alertstate, severity) (
                  ALERTS{alertname="RocstreamLabelsStopped", alertstate="firing"}
                )
            )
        for: 30m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/alerts.md#rocstreamlabelsstopped
          summary: "{{ $labels.job }} gets predictions, but its labels have stopped."

      # New predictions are dropped from 90% on. The rest is kept for labels.
      - alert: RocstreamJoinDiskFilling
        expr: max without (instance, pod) (rocstream_join_disk_bytes / rocstream_join_disk_limit_bytes) > 0.8
        for: 15m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/alerts.md#rocstreamjoindiskfilling
          summary: "The join of {{ $labels.job }} uses {{ humanizePercentage $value }} of its disk limit."

      - alert: RocstreamJoinDropping
        expr: max without (instance, pod) (increase(rocstream_join_dropped_total[15m])) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/alerts.md#rocstreamjoindropping
          summary: "The join of {{ $labels.job }} is at its disk limit and drops events."

  - name: rocstream-kafka
    rules:
      - alert: RocstreamBrokerUnreachable
        expr: min without (instance, pod) (rocstream_kafka_up) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/alerts.md#rocstreambrokerunreachable
          summary: "{{ $labels.job }} cannot reach Kafka."

      - alert: RocstreamTopicMissing
        expr: max without (instance, pod) (rocstream_kafka_topic_present) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/alerts.md#rocstreamtopicmissing
          summary: "{{ $labels.job }} finds no topic {{ $labels.topic }}."

      - record: rocstream:kafka_lag_records:sum
        expr: sum without (topic, partition) (rocstream_kafka_lag_records)

      # Over a minute's reading behind, and not catching up. A record is a summary or an event.
      - alert: RocstreamLagging
        expr: |2
            rocstream:kafka_lag_records:sum > 1000 + 60 * (
                 rate(rocstream_kafka_summaries_total[5m])
              or rate(rocstream_events_total[5m])
              or rate(rocstream_worker_events_total[5m])
            )
          unless
            rocstream:kafka_lag_records:sum < rocstream:kafka_lag_records:sum offset 10m
        for: 15m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/alerts.md#rocstreamlagging
          summary: '{{ $labels.instance }} is {{ printf "%.0f" $value }} records behind and not catching up.'

      # Records are mostly lost during an outage and counted before the first scrape after it,
      # where `increase` sees no rise. So this compares with the last value seen before.
      - alert: RocstreamRecordsLost
        expr: |
          max without (instance, pod) (
              rocstream_kafka_lost_records_total
                > (last_over_time(rocstream_kafka_lost_records_total[7d] offset 1h)
                    or 0 * rocstream_kafka_lost_records_total)
            or
              increase(rocstream_kafka_lost_records_total[1h]) > 0
          )
        for: 1m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/alerts.md#rocstreamrecordslost
          summary: "Kafka deleted records of {{ $labels.topic }} before {{ $labels.job }} read them."

      # A worker commits even with nothing to read, to tell the server that its partitions are idle.
      - alert: RocstreamWorkerNotCommitting
        expr: rocstream_worker_partitions > 0 unless rocstream_worker_commit_timestamp_seconds > time() - 120
        for: 10m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/alerts.md#rocstreamworkernotcommitting
          summary: "Worker {{ $labels.instance }} has partitions and commits nothing."

  - name: rocstream-process
    rules:
      # With no replica left, the alerts on quality cannot fire.
      - alert: RocstreamDown
        expr: |2
            max without (instance, pod) (up{job=~".*rocstream.*"}) == 0
          or
            absent(up{job=~".*rocstream.*"})
        for: 15m
        labels:
          severity: critical
        annotations:
          runbook_url: docs/alerts.md#rocstreamdown
          summary: 'No replica of {{ or $labels.job "rocstream" }} can be scraped.'

      - alert: RocstreamReplicaDown
        expr: |2
            up{job=~".*rocstream.*"} == 0
          and ignoring (instance, pod)
            max without (instance, pod) (up{job=~".*rocstream.*"}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/alerts.md#rocstreamreplicadown
          summary: "{{ $labels.instance }} of {{ $labels.job }} cannot be scraped."

      - alert: RocstreamCheckpointsFailing
        expr: rocstream_checkpoint_failing == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/alerts.md#rocstreamcheckpointsfailing
          summary: "{{ $labels.instance }} cannot save its state."
