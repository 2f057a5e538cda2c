-- +goose Up
-- Where channels have opened incidents, which must be closed at the same address.
CREATE TABLE desks (
    channel TEXT NOT NULL,
    service TEXT NOT NULL,
    address TEXT NOT NULL,
    used    BIGINT NOT NULL,
    PRIMARY KEY (channel, service, address)
);
