package awsclient

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
)

// metadataEndpoint follows the SDK's settings: those of the environment, then those of the profile.
func metadataEndpoint(cfg aws.Config) (url.URL, error) {
	var (
		env     config.EnvConfig
		profile config.SharedConfig
	)
	for _, source := range cfg.ConfigSources {
		switch source := source.(type) {
		case config.EnvConfig:
			env = source
		case config.SharedConfig:
			profile = source
		}
	}
	if env.EC2IMDSClientEnableState == imds.ClientDisabled {
		return url.URL{}, errors.New("AWS_EC2_METADATA_DISABLED is set")
	}
	usual := "http://169.254.169.254"
	if cmp.Or(env.EC2IMDSEndpointMode, profile.EC2IMDSEndpointMode) == imds.EndpointModeStateIPv6 {
		usual = "http://[fd00:ec2::254]"
	}
	text := cmp.Or(env.EC2IMDSEndpoint, profile.EC2IMDSEndpoint, usual)
	endpoint, err := url.Parse(text)
	if err != nil || endpoint.Host == "" {
		return url.URL{}, fmt.Errorf("the metadata endpoint %.80q is not a URL", text)
	}
	return *endpoint, nil
}
