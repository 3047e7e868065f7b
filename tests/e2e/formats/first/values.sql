PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE chunks (container TEXT NOT NULL, version INTEGER NOT NULL, start INTEGER NOT NULL, bytes BLOB NOT NULL);
INSERT INTO "chunks" VALUES('f74b3e75a917f83f',7146313447453003,0,X'6B657074');
CREATE TABLE items (
        container TEXT NOT NULL, handler TEXT NOT NULL, key TEXT NOT NULL, version INTEGER NOT NULL,
        size INTEGER NOT NULL, written_ms INTEGER NOT NULL, metadata TEXT NOT NULL,
        PRIMARY KEY (container, handler, key)) WITHOUT ROWID;
INSERT INTO "items" VALUES('f74b3e75a917f83f','kv','kv/key',7146313447453003,4,1798235301000,'application/x-www-form-urlencoded');
CREATE TABLE usage (
        container TEXT NOT NULL, handler TEXT NOT NULL, keys INTEGER NOT NULL, bytes INTEGER NOT NULL,
        PRIMARY KEY (container, handler)) WITHOUT ROWID;
INSERT INTO "usage" VALUES('f74b3e75a917f83f','kv',1,43);
CREATE INDEX items_by_version ON items (container, version);
CREATE UNIQUE INDEX chunks_in_order ON chunks (container, version, start);
COMMIT;
