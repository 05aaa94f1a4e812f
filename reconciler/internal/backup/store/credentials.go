package store

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"gopkg.in/ini.v1"

	"github.com/quorate/quorate/reconciler/internal/state/document"
	"github.com/quorate/quorate/schema"
	"github.com/quorate/quorate/schema/usertext"
)

// credentialsFor asks the cloud's metadata service only if the files say so. It never falls back on anonymous requests.
func credentialsFor(settings schema.S3) (*credentials.Credentials, error) {
	switch {
	case settings.CredentialsFile != "":
		return readCredentials(settings.CredentialsFile)
	case settings.InstanceCredentials:
		return credentials.NewIAM(""), nil
	}
	usual := credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}})
	if found, err := usual.GetWithContext(nil); err != nil || found.AccessKeyID == "" || found.SecretAccessKey == "" {
		return nil, errors.New("there are no credentials: backup.s3.credentialsFile is not set, and neither AWS_ACCESS_KEY_ID with AWS_SECRET_ACCESS_KEY nor ~/.aws/credentials has any")
	}
	return usual, nil
}

// readCredentials takes the form of ~/.aws/credentials, and that of an environment file. Its errors never quote the file.
func readCredentials(path string) (*credentials.Credentials, error) {
	text, err := usertext.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("backup.s3.credentialsFile (%s) cannot be read: %w", path, document.Cause(err))
	}
	profile, values := cmp.Or(os.Getenv("AWS_PROFILE"), "default"), map[string]string{}
	if file, err := ini.LoadSources(ini.LoadOptions{Insensitive: true, SpaceBeforeInlineComment: true, SkipUnrecognizableLines: true}, text); err == nil {
		// The lines above the first heading count as the profile "default".
		for _, key := range file.Section(profile).Keys() {
			values[strings.TrimPrefix(key.Name(), "export ")] = key.Value()
		}
	}
	id, secret := values["aws_access_key_id"], values["aws_secret_access_key"]
	if id == "" || secret == "" {
		return nil, fmt.Errorf("backup.s3.credentialsFile (%s) lacks the lines `aws_access_key_id = ...` and `aws_secret_access_key = ...` under the heading [%s]", path, profile)
	}
	return credentials.NewStaticV4(id, secret, values["aws_session_token"]), nil
}
