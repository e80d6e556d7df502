CREATE TABLE actum_keys_format (version INTEGER PRIMARY KEY, id TEXT);
INSERT INTO actum_keys_format VALUES (2, 'd8b3bbb171ecc7e7209d4170a65d5905');
CREATE TABLE actum_keys (
    id TEXT PRIMARY KEY, input TEXT NOT NULL, owner TEXT NOT NULL,
    lease DOUBLE PRECISION NOT NULL, expires DOUBLE PRECISION NOT NULL, outcome TEXT, claims TEXT NOT NULL,
    key_group TEXT, tenant_source TEXT);
CREATE INDEX actum_keys_group ON actum_keys (key_group);
CREATE INDEX actum_keys_expires ON actum_keys (expires);
INSERT INTO actum_keys VALUES ('fe6edaef7cc671d4c86b51343ac8c23380a6926e3760669aae8918a23479d7d54a6e962c531a382224963107e585aebc', '16a3ce0c7058de7f2abe17068a13b4b8ea4f562f462a18d09f37dff7a6a23b52', '29accb62698dd3a9447e6bcd', 1, 1e11, '{"value":1}', '11db892d4b0e91fc6a734612f98eb144', 'fe6edaef7cc671d4c86b51343ac8c23380a6926e3760669aae8918a23479d7d5', '7b9ecf2e9192bba8131c5de12ff63ab9');
INSERT INTO actum_keys VALUES ('d8ea55640ee25adf13131c3e51512d7716bef4c633aebb136f14c2966a521b7f5e253af543acda876922e6ea0e60324e', '7d7890310e126ad08d3cc425c70f8f311f6d2c87a47bc4c62f4e6438965216f2', '15cee235dd339b4048c682fa', 1, 1e11, '{"failure": {"kind": "business", "code": "Failed", "message": "No.", "value": {}}, "retry_after": null, "scopes": [], "phase": null, "text": "No."}', '', 'd8ea55640ee25adf13131c3e51512d7716bef4c633aebb136f14c2966a521b7f', '');
