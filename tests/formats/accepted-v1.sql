BEGIN TRANSACTION;
CREATE TABLE accepted (record TEXT NOT NULL);
INSERT INTO "accepted" VALUES('{"names": {"odd": {"approvals": ["v1:30daaceaa6423415fa472ee682bdc8dd8f98870cd51de162b0866f07c6992d35"], "revocations": []}, "old": {"approvals": [], "revocations": [{"by": "ops", "at": "2026-12-31T07:28:00Z", "reason": "L\u00e4cker.", "voided": ["v1:a4a701ff1dd5ee33370383f8ec7a1d6650ff25c668f1fa58ce2f0bffc2d74cb2"]}]}}, "reviewed": {"actum-gateway.json": {"odd": {"rate": "100/minute", "env_file": null}, "old": {"rate": "100/minute", "env_file": "old.env"}}}}');
COMMIT;
PRAGMA user_version = 1;
