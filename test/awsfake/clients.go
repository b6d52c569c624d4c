package awsfake

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
)

// Env is an agent's environment on any instance whose IP the cloud knows. It gives
// instance-profile credentials and, like a real instance, no region.
func (c *Cloud) Env() map[string]string {
	return map[string]string{
		"AWS_ENDPOINT_URL": c.url,
		// The SDK builds its credential providers before it reads the setting above, so IRSA would go to the real STS.
		"AWS_ENDPOINT_URL_STS":              c.url,
		"AWS_EC2_METADATA_SERVICE_ENDPOINT": c.url,
	}
}

// Env is Cloud.Env with this instance's own MetadataURL, for tests on loopback.
func (i *Instance) Env() map[string]string {
	env := i.cloud.Env()
	env["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = i.MetadataURL()
	return env
}

// WebIdentityEnv is what IRSA adds to Env. The token file is on the test's own file system.
func (c *Cloud) WebIdentityEnv() map[string]string {
	return map[string]string{"AWS_ROLE_ARN": Role, "AWS_WEB_IDENTITY_TOKEN_FILE": c.tokenFile(WebIdentityToken)}
}

// PodIdentityEnv is what Pod Identity adds to Env. The SDK accepts it only from a cloud on loopback.
func (c *Cloud) PodIdentityEnv() map[string]string {
	return map[string]string{
		"AWS_CONTAINER_CREDENTIALS_FULL_URI":     c.url + podIdentityPath,
		"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": c.tokenFile(PodIdentityToken),
	}
}

// Setenv makes envs the test's only AWS settings, so that none of the developer's own leak in.
func Setenv(t testing.TB, envs ...map[string]string) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
			os.Unsetenv(name)
		}
	}
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	for _, env := range envs {
		for name, value := range env {
			t.Setenv(name, value)
		}
	}
}

// Config is an SDK configuration with this instance's profile credentials. It reads no environment.
// imds.NewFromConfig reaches this instance's metadata with it.
func (i *Instance) Config() aws.Config {
	return aws.Config{
		Region:        i.cloud.Region(),
		BaseEndpoint:  aws.String(i.cloud.url),
		HTTPClient:    i.cloud.HTTPClient(),
		ConfigSources: []any{metadataEndpoint(i.MetadataURL())},
		Credentials:   aws.NewCredentialsCache(ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = i.Metadata() })),
	}
}

// Metadata is an SDK client for this instance's metadata.
func (i *Instance) Metadata() *imds.Client {
	return imds.New(imds.Options{Endpoint: i.MetadataURL(), HTTPClient: i.cloud.HTTPClient(), ClientEnableState: imds.ClientEnabled})
}

// HTTPClient reaches URL and every MetadataURL: over sockets after Start, in memory after New.
func (c *Cloud) HTTPClient() *http.Client {
	if c.offline {
		return &http.Client{Transport: inMemory{c.Handler()}}
	}
	return &http.Client{Transport: direct}
}

// direct ignores proxy settings.
var direct = &http.Transport{}

type metadataEndpoint string

func (e metadataEndpoint) GetEC2IMDSEndpoint() (string, bool, error) { return string(e), true, nil }

type inMemory struct{ handler http.Handler }

func (m inMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		defer r.Body.Close()
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	served := r.Clone(r.Context())
	served.Host = r.URL.Host
	recorder := httptest.NewRecorder()
	m.handler.ServeHTTP(recorder, served)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	response := recorder.Result()
	response.Request = r
	return response, nil
}

func (c *Cloud) tokenFile(token string) string {
	path := filepath.Join(c.t.TempDir(), "token")
	if err := os.WriteFile(path, []byte(token), 0o600); err != nil {
		c.t.Fatalf("awsfake: %v", err)
	}
	return path
}
