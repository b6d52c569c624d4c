package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

const (
	// pageSize bounds what the API server holds of a list that it reads from etcd.
	pageSize = "250"
	// cachedListTimeout is longer because the server's cache sends a list in one page. It must still begin within callTimeout.
	cachedListTimeout = 30 * time.Second
	anyVersion        = "0"
)

// Query selects objects. An empty Namespace means all of them.
type Query struct {
	Namespace, Labels, Fields string
	// Few asks for small pages, for a caller that expects to stop early.
	Few bool
	// Cached accepts the API server's cache, which may be a moment behind. Otherwise many servers read
	// every object of the kind from etcd, however few are selected.
	Cached bool
	// notOlderThan keeps a cached list from going back in time.
	notOlderThan string
}

func (r collection) query(q Query) *rest.Request {
	request := r.request(http.MethodGet, q.Namespace)
	if q.Labels != "" {
		request.Param("labelSelector", q.Labels)
	}
	if q.Fields != "" {
		request.Param("fieldSelector", q.Fields)
	}
	return request
}

// Each visits the objects that match until visit returns false. It has one in memory at a time.
func (r Resource[T]) Each(ctx context.Context, q Query, visit func(*T) bool) error {
	_, err := r.each(ctx, q, visitorOf(visit))
	return err
}

// List returns all the objects that match.
func (r Resource[T]) List(ctx context.Context, q Query) ([]*T, error) {
	var all []*T
	err := r.Each(ctx, q, func(item *T) bool {
		all = append(all, item)
		return true
	})
	return all, err
}

// itemVisitor decodes the next item of a list, and says whether it wants more.
type itemVisitor func(*json.Decoder) (more bool, err error)

func visitorOf[T any](visit func(*T) bool) itemVisitor {
	return func(decoder *json.Decoder) (bool, error) {
		item := new(T)
		err := decoder.Decode(item)
		return err == nil && visit(item), err
	}
}

func (r collection) each(ctx context.Context, q Query, visit itemVisitor) (resourceVersion string, err error) {
	request, timeout := r.query(q), callTimeout
	switch {
	case q.Cached:
		request, timeout = request.Param("resourceVersion", cmp.Or(q.notOlderThan, anyVersion)), cachedListTimeout
	case q.Few:
		request.Param("limit", "10")
	default:
		request.Param("limit", pageSize)
	}
	for {
		list, err := r.visitPage(ctx, request, timeout, visit)
		if err != nil || list.Continue == "" {
			return list.ResourceVersion, err
		}
		request = r.query(q).Param("limit", pageSize).Param("continue", list.Continue)
	}
}

// visitPage returns empty metadata if visit has stopped it.
func (r collection) visitPage(ctx context.Context, request *rest.Request, timeout time.Duration, visit itemVisitor) (metav1.ListMeta, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	silent := time.AfterFunc(callTimeout, cancel)
	body, err := request.Stream(ctx)
	if !silent.Stop() && err != nil {
		err = fmt.Errorf("list the %s: %w", r.name, context.DeadlineExceeded)
	}
	if err != nil {
		return metav1.ListMeta{}, err
	}
	defer body.Close()
	list, err := decodeList(body, visit)
	if err != nil {
		return metav1.ListMeta{}, fmt.Errorf("read the list of %s: %w", r.name, err)
	}
	return list, nil
}

func decodeList(body io.Reader, visit itemVisitor) (list metav1.ListMeta, err error) {
	decoder := json.NewDecoder(body)
	if err := expect(decoder, '{'); err != nil {
		return list, err
	}
	for more := true; decoder.More(); {
		key, err := decoder.Token()
		switch {
		case err != nil:
		case key == "metadata":
			err = decoder.Decode(&list)
		case key == "items":
			more, err = decodeItems(decoder, visit)
		default:
			err = decoder.Decode(new(json.RawMessage))
		}
		if err != nil || !more {
			return metav1.ListMeta{}, err
		}
	}
	return list, expect(decoder, '}')
}

func decodeItems(decoder *json.Decoder, visit itemVisitor) (more bool, err error) {
	switch first, err := decoder.Token(); {
	case err != nil || first == nil:
		return true, err
	case first != json.Delim('['):
		return false, fmt.Errorf("its items are %.40v", first)
	}
	for decoder.More() {
		if more, err := visit(decoder); !more {
			return false, err
		}
	}
	return true, expect(decoder, ']')
}

func expect(decoder *json.Decoder, want json.Delim) error {
	got, err := decoder.Token()
	if err == nil && got != want {
		err = fmt.Errorf("found %.40v in the place of %s", got, want)
	}
	return err
}
