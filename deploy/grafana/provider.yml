apiVersion: 1
providers:
  - name: oddsift
    type: file
    options:
      path: /etc/oddsift/dashboards
