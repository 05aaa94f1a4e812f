package schema

import (
	"fmt"
	"testing"

	"filippo.io/age"
)

func TestStoresAndTheirKeys(t *testing.T) {
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	recipient := identity.Recipient().String()
	encrypt := fmt.Sprintf("backup: encrypt: recipients: [%q], ", " "+recipient)
	backup := mustLoad(t, oneMember+encrypt+`backup: s3: {endpoint: "S3.example.com:9000/", bucket: "backups", prefix: "/etcd/prod/"}`).Backup
	expectEqual(t, backup.S3, &S3{Endpoint: "https://s3.example.com:9000", Bucket: "backups", Prefix: "etcd/prod"})
	expectEqual(t, backup.Encrypt, Encrypt{Recipients: []string{recipient}})

	s3 := func(fields string) string {
		return oneMember + encrypt + `backup: s3: {bucket: *"backups" | string, ` + fields + "}"
	}
	const endpoint = `endpoint: "https://s3.example.com", `
	private := oneMember + fmt.Sprintf("backup: encrypt: recipients: [%q]", identity)
	checkVerdicts(t, []verdict{
		{"no encryption", oneMember + `backup: s3: {` + endpoint + `bucket: "backups"}`, 1, "unencrypted-backup", "age-keygen"},
		{"both", s3(endpoint + "unencrypted: true"), 1, "conflicting-fields", "encrypted"},
		{"a bucket in the endpoint", s3(`endpoint: "https://s3.example.com/backups"`), 1, "invalid-value", "has a path"},
		{"the URL of a bucket", s3(`endpoint: "s3://backups"`), 1, "invalid-value", "http or https"},
		{"a folder in the bucket's name", s3(endpoint + `bucket: "backups/etcd"`), 1, "invalid-value", "`prefix`"},
		{"credentials in the files", s3(endpoint + `secretKey: "x"`), 1, "unknown-field", "credentialsFile"},
		{"two sources of credentials", s3(endpoint + `credentialsFile: "/c", instanceCredentials: true`), 1, "conflicting-fields", "Remove either credentialsFile or"},
		{"a key that is cut short", oneMember + fmt.Sprintf("backup: encrypt: recipients: [%q]", recipient[:40]), 1, "invalid-value", "not a public key"},
		{"no key", oneMember + `backup: encrypt: recipients: []`, 1, "invalid-value", "at least one"},
		{"a private key", private, 1, "invalid-value", "not shown in case it is a secret"},
	})
}
