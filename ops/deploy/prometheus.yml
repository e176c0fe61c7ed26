global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: freshrecall
    authorization:
      credentials_file: /scrape/token
    dns_sd_configs: # Compose's name for the service resolves to every replica
      - { names: [worker], type: A, port: 8080, refresh_interval: 10s }
