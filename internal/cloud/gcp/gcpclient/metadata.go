package gcpclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	flavorHeader = "Metadata-Flavor"
	flavor       = "Google"
	maxValue     = 16 << 10
	// longPoll bounds how long a connection that died in silence can hide a notice.
	longPoll = 10 * time.Second
)

// Value is one reading of a metadata key.
type Value struct{ Text, ETag string }

// Metadata reads a key under instance/. Given the ETag of an earlier reading, it waits a while for
// the value to change, and returns it even if it has not.
func (c *Client) Metadata(ctx context.Context, key, etag string) (Value, error) {
	target, timeout := "http://"+c.metadataHost+"/computeMetadata/v1/instance/"+key, requestTimeout
	if etag != "" {
		query := url.Values{"wait_for_change": {"true"}, "last_etag": {etag}, "timeout_sec": {strconv.Itoa(int(longPoll.Seconds()))}}
		target, timeout = target+"?"+query.Encode(), timeout+longPoll
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return Value{}, fmt.Errorf("%s must be a host and an optional port: %w", MetadataHostVariable, err)
	}
	request.Header.Set(flavorHeader, flavor)
	answer, err := c.send(request, maxValue)
	switch {
	case err != nil:
	case answer.header.Get(flavorHeader) != flavor:
		err = fmt.Errorf("what answers at %s is not Google's metadata server", c.metadataHost)
	case answer.status != http.StatusOK:
		err = &statusError{status: answer.status, message: http.StatusText(answer.status)}
	default:
		return Value{Text: string(answer.body), ETag: answer.header.Get("ETag")}, nil
	}
	return Value{}, fmt.Errorf("reading the metadata key %s: %w", key, err)
}

type tokenCache struct {
	// lock is a semaphore because a caller must be able to stop waiting.
	lock    *semaphore.Weighted
	value   string
	renewAt time.Time
}

// accessToken never returns a token from its cache that the API has rejected.
func (c *Client) accessToken(ctx context.Context, rejected string) (string, error) {
	if err := c.token.lock.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer c.token.lock.Release(1)
	if c.token.value != rejected && time.Now().Before(c.token.renewAt) {
		return c.token.value, nil
	}
	value, err := c.Metadata(ctx, "service-accounts/default/token", "")
	if statusOf(err) == http.StatusNotFound {
		return "", fmt.Errorf("%w: the instance has no service account", ErrDenied)
	}
	if err != nil {
		return "", err
	}
	var token struct {
		Value   string `json:"access_token"`
		Seconds int32  `json:"expires_in"`
	}
	if json.Unmarshal([]byte(value.Text), &token) != nil || token.Value == "" {
		return "", errors.New("the metadata server's token is malformed") // the parser's error could quote it
	}
	c.token.value, c.token.renewAt = token.Value, time.Now().Add(time.Duration(token.Seconds)*time.Second-time.Minute)
	return token.Value, nil
}
