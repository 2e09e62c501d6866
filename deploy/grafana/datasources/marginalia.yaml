apiVersion: 1

datasources:
  - name: Marginalia
    uid: marginalia
    type: postgres
    isDefault: true
    url: marginalia:5433
    user: reader
    secureJsonData:
      # Without braces, Grafana takes a password that holds a dollar sign as it is.
      password: $MARGINALIA_READER_PASSWORD
    jsonData:
      database: marginalia
      sslmode: disable
      postgresVersion: 1500
      maxOpenConns: 8
