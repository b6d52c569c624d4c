package gcpfake

import (
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"time"
)

const tokenLife = time.Hour

// key is one value of a metadata key. Only read ever changes.
type key struct {
	value    string
	read     bool
	replaced chan struct{}
}

// etag follows from the value alone, so a change that is reverted between two polls goes unseen.
func (k *key) etag() string { return fmt.Sprintf("%016x", crc32.ChecksumIEEE([]byte(k.value))) }

// Set changes a key under instance/, and answers the long polls on it.
func (i *Instance) Set(name, value string) {
	i.cloud.locked(func() {
		if old := i.keys[name]; old != nil {
			close(old.replaced)
		}
		i.keys[name] = &key{value: value, replaced: make(chan struct{})}
	})
}

// RevokeTokens makes the API reject every token given out so far.
func (c *Cloud) RevokeTokens() { c.locked(func() { clear(c.tokens) }) }

func (c *Cloud) serveMetadata(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Metadata-Flavor") != "Google" || r.Header.Get("X-Forwarded-For") != "" {
		http.Error(w, "Missing Metadata-Flavor:Google header.", http.StatusForbidden)
		return
	}
	if r.PathValue("key") == "service-accounts/default/token" {
		token := "ya29." + rand.Text()
		c.locked(func() { c.tokens[token] = time.Now().Add(tokenLife) })
		fmt.Fprintf(w, `{"access_token":%q,"expires_in":%.0f,"token_type":"Bearer"}`, token, tokenLife.Seconds())
		return
	}
	k := c.readKey(r)
	if k == nil {
		http.NotFound(w, r)
		return
	}
	query := r.URL.Query()
	if last := query.Get("last_etag"); query.Get("wait_for_change") == "true" && (last == "" || last == k.etag()) {
		var timeout <-chan time.Time
		if seconds, err := strconv.Atoi(query.Get("timeout_sec")); err == nil {
			timeout = time.After(time.Duration(seconds) * time.Second)
		}
		select {
		case <-k.replaced:
			k = c.readKey(r)
		case <-timeout:
		case <-r.Context().Done():
			return
		}
	}
	w.Header().Set("ETag", k.etag())
	_, _ = io.WriteString(w, k.value) // the client sees the loss
}

// readKey knows the instance by the request's source address.
func (c *Cloud) readKey(r *http.Request) *key {
	c.mu.Lock()
	defer c.mu.Unlock()
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	i := slices.IndexFunc(c.instances, func(i *Instance) bool { return i.IP == from.Addr() })
	if i < 0 {
		return nil
	}
	k := c.instances[i].keys[r.PathValue("key")]
	if k != nil {
		k.read = true
	}
	return k
}
