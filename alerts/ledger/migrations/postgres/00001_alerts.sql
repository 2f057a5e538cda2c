-- +goose Up
-- Times are Unix nanoseconds. An open alert's resolved_at is the largest integer, so that one index keeps
-- a subject to one open alert and also finds its past ones.
CREATE TABLE alerts (
  id BIGINT PRIMARY KEY,
  subject_hi BIGINT NOT NULL,
  subject_lo BIGINT NOT NULL,
  check_id BIGINT NOT NULL,
  resolved_at BIGINT NOT NULL,
  revision BIGINT NOT NULL,
  due_at BIGINT NOT NULL,
  rule TEXT NOT NULL,
  urgent BOOLEAN NOT NULL,
  body TEXT NOT NULL
);
CREATE UNIQUE INDEX alerts_by_subject ON alerts (subject_hi, resolved_at, subject_lo, check_id);
CREATE INDEX alerts_by_end ON alerts (resolved_at, id);
CREATE INDEX alerts_urgent ON alerts (resolved_at, id) WHERE urgent;

-- When some node last had each check among its rules, in milliseconds on the database's clock.
CREATE TABLE alert_checks (
  check_id BIGINT PRIMARY KEY,
  seen_at BIGINT NOT NULL
);
