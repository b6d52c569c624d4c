package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"syscall"
)

// client opens a connection for each message: one kept through a drain may have been dropped in silence.
var client = &http.Client{
	Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// post makes one HTTP POST, and says whether a failure is worth a retry.
func (s *Sender) post(body []byte) (again bool, err error) {
	target, err := readURL(s.settings.URLFile)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(body))
	if err != nil {
		return false, withoutURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "nodeagent")
	response, err := client.Do(request)
	if err != nil {
		return true, withoutURL(err)
	}
	defer response.Body.Close()
	switch status := response.StatusCode; status / 100 {
	case 2:
		return false, nil
	case 3:
		return false, fmt.Errorf("the receiver answered %d, and redirects are not followed: give the final URL", status)
	default:
		return status >= 500 || status == http.StatusTooManyRequests, fmt.Errorf("the receiver answered %d %s", status, http.StatusText(status))
	}
}

// withoutURL rewords an error, because net/http's messages quote the URL, which is a secret.
func withoutURL(err error) error {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("the receiver's name could not be resolved: the agent uses the node's resolver, which may not know Services")
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errors.New("the receiver's certificate is expired, for another name, or from an authority that is not in SSL_CERT_FILE")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("the receiver did not answer in time")
	}
	return errors.New("the receiver gave no valid answer: check the URL's scheme and port")
}
