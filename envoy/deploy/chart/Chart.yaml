apiVersion: v2
name: ratewatch
description: Alerts when an API key or route behind Envoy is over its rate
type: application
version: 0.2.0
appVersion: dev
