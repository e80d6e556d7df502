CREATE TABLE actum_keys_format (version INTEGER PRIMARY KEY, id TEXT);
INSERT INTO actum_keys_format VALUES (2, 'd8b3bbb171ecc7e7209d4170a65d5905');
CREATE TABLE actum_keys (
    id TEXT PRIMARY KEY, input TEXT NOT NULL, owner TEXT NOT NULL,
    lease DOUBLE PRECISION NOT NULL, expires DOUBLE PRECISION NOT NULL, outcome TEXT, claims TEXT NOT NULL);
CREATE INDEX actum_keys_expires ON actum_keys (expires);
INSERT INTO actum_keys VALUES ('2b0ce646cc508d2962f6b390e1a4e2f9f81e5cfb3e92cf05170b8776ca4b9db2', '16a3ce0c7058de7f2abe17068a13b4b8ea4f562f462a18d09f37dff7a6a23b52', '29accb62698dd3a9447e6bcd', 1, 1e11, '{"value":1}', '00877662e714aa351d563d3d340460656cbdfc4db189ffb199a40267de29deec');
INSERT INTO actum_keys VALUES ('b11ad9cd9f895fb8b91f485ef76c3e50e7b375dff186b7803c00e8aebacba74f', '7d7890310e126ad08d3cc425c70f8f311f6d2c87a47bc4c62f4e6438965216f2', '15cee235dd339b4048c682fa', 1, 1e11, '{"failure": {"kind": "business", "code": "Failed", "message": "No.", "value": {}}, "retry_after": null, "scopes": [], "phase": null, "text": "No."}', '');
