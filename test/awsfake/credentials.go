package awsfake

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"path"
	"regexp"
	"strings"
	"time"
)

const (
	// Role is the role behind instance profiles, IRSA and Pod Identity.
	Role = "arn:aws:iam::" + Account + ":role/nodeagent"
	// WebIdentityToken is the one token that AssumeRoleWithWebIdentity accepts.
	WebIdentityToken = "stand-in-web-identity-token"
	// PodIdentityToken is the one token that the Pod Identity endpoint accepts.
	PodIdentityToken = "stand-in-pod-identity-token"

	podIdentityPath = "/v1/credentials"
)

// CredentialSource says where a caller got its credentials.
type CredentialSource string

// The sources of credentials.
const (
	InstanceProfile CredentialSource = "instance-profile"
	WebIdentity     CredentialSource = "web-identity"
	PodIdentity     CredentialSource = "pod-identity"
	AssumedRole     CredentialSource = "assumed-role"
)

type credential struct {
	key, secret, token string
	source             CredentialSource
	role, instance     string
	expires            time.Time
}

func (k *credential) account() string { return strings.Split(k.role, ":")[4] }

func (k *credential) sessionARN() string {
	return "arn:aws:sts::" + k.account() + ":assumed-role/" + path.Base(k.role) + "/" + cmp.Or(k.instance, string(k.source))
}

func (k *credential) expiration() string { return k.expires.UTC().Format(time.RFC3339) }

// ExpireCredentials makes all credentials issued so far expire now, sooner than their holders were told.
func (c *Cloud) ExpireCredentials() {
	defer c.lock()()
	for _, k := range c.credentials {
		k.expires = time.Now()
	}
}

func (c *Cloud) issue(source CredentialSource, role, instance string) *credential {
	k := &credential{"ASIA" + rand.Text()[:16], rand.Text(), rand.Text(), source, role, instance, time.Now().Add(c.options.CredentialLife)}
	c.credentials[k.key] = k
	return k
}

var (
	credentialScope = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=([^/]+)/\d{8}/([^/]*)/([^/]+)/aws4_request,.*Signature=[0-9a-f]{64}$`)
	roleARN         = regexp.MustCompile(`^arn:aws:iam::\d{12}:role/.+$`)
)

// authenticate checks the key, the session token, the scope and the expiry. It does not recompute the signature.
func (c *Cloud) authenticate(r *http.Request, svc *service) (*credential, *apiError) {
	scope := credentialScope.FindStringSubmatch(r.Header.Get("Authorization"))
	if scope == nil {
		return nil, forbid("MissingAuthenticationToken", "Request is missing Authentication Token")
	}
	k := c.credentials[scope[1]]
	switch {
	case k == nil || k.token != r.Header.Get("X-Amz-Security-Token"):
		return nil, forbid("InvalidClientTokenId", "The security token included in the request is invalid.")
	case scope[2] != c.Region() || scope[3] != svc.iamPrefix:
		return nil, forbid("SignatureDoesNotMatch", "Credential should be scoped to a valid region and service.")
	case !time.Now().Before(k.expires):
		return nil, forbid("ExpiredToken", "The security token included in the request is expired")
	}
	return k, nil
}

var stsService = &service{
	name: STS, iamPrefix: "sts", namespace: "https://sts.amazonaws.com/doc/2011-06-15/",
	resource: func(_ *Cloud, r *request) (string, map[string]string) { return cmp.Or(r.Get("RoleArn"), "*"), nil },
	actions: map[string]func(*Cloud, *request) (markup, *apiError){
		"AssumeRole": func(c *Cloud, r *request) (markup, *apiError) {
			return c.assumeRole(r, AssumedRole, r.caller.instance)
		},
		"AssumeRoleWithWebIdentity": func(c *Cloud, r *request) (markup, *apiError) {
			if r.Get("WebIdentityToken") != WebIdentityToken {
				return "", refuse("InvalidIdentityToken", "The web identity token could not be validated.")
			}
			return c.assumeRole(r, WebIdentity, "")
		},
		"GetCallerIdentity": func(_ *Cloud, r *request) (markup, *apiError) { //nolint:unparam // all actions share a signature
			return text("Account", r.caller.account()) + text("Arn", r.caller.sessionARN()), nil
		},
	},
}

func (c *Cloud) assumeRole(r *request, source CredentialSource, instance string) (markup, *apiError) {
	if !roleARN.MatchString(r.Get("RoleArn")) || r.Get("RoleSessionName") == "" {
		return "", refuse("ValidationError", "A role ARN and a session name must be specified")
	}
	k := c.issue(source, r.Get("RoleArn"), instance)
	return element("Credentials", text("AccessKeyId", k.key), text("SecretAccessKey", k.secret),
		text("SessionToken", k.token), text("Expiration", k.expiration())) +
		element("AssumedRoleUser", text("Arn", k.sessionARN()), text("AssumedRoleId", "AROA"+k.key[4:]+":"+r.Get("RoleSessionName"))), nil
}

// document is the form in which the metadata service and Pod Identity hand out credentials.
func (k *credential) document() string {
	return toJSON(map[string]string{
		"Code": "Success", "Type": "AWS-HMAC", "AccountId": k.account(),
		"AccessKeyId": k.key, "SecretAccessKey": k.secret, "Token": k.token, "Expiration": k.expiration(),
	})
}

func (c *Cloud) servePodIdentity(w http.ResponseWriter, r *http.Request) {
	call := Call{Time: time.Now(), Service: EKSAuth, Action: "eks-auth:AssumeRoleForPodIdentity", Resource: Role}
	var document string
	var failure *apiError
	unlock := c.lock()
	f := c.takeFault(call.Action, Role)
	switch {
	case f != nil && f.Hang:
		call.Hung = true
	case f != nil:
		failure = f.asError(nil, call)
	case r.Header.Get("Authorization") != PodIdentityToken:
		failure = refuse("InvalidTokenException", "The service account token is not valid")
	default:
		document = c.issue(PodIdentity, Role, "").document()
	}
	if failure != nil {
		call.Error, call.Denied = failure.code, failure.code == "AccessDenied"
	}
	c.calls = append(c.calls, call)
	unlock()
	switch {
	case call.Hung:
		c.hang(w, r, f)
	case failure != nil:
		http.Error(w, failure.code+": "+failure.message, failure.status)
	default:
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(document))
	}
}

func toJSON[T map[string]string | []map[string]string](value T) string {
	data, _ := json.Marshal(value) // strings always encode
	return string(data)
}
