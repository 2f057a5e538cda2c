-- The SQLite migration of the same name explains the table.

-- +goose Up
CREATE TABLE desks (
    channel TEXT COLLATE "C" NOT NULL,
    service TEXT COLLATE "C" NOT NULL,
    address TEXT COLLATE "C" NOT NULL,
    used    BIGINT NOT NULL,
    PRIMARY KEY (channel, service, address)
);
