package awsfake

import (
	"encoding/base64"
	"strconv"
)

// pager names the paging parameters of an action.
type pager struct {
	token, size, next string
	usual, most       int
}

var (
	elbPager      = pager{"Marker", "PageSize", "NextMarker", 400, 400}
	asgPager      = pager{"NextToken", "MaxRecords", "NextToken", 50, 100}
	instancePager = pager{"NextToken", "MaxRecords", "NextToken", 50, 50}
)

// serial orders resources by creation. A marker holds one, so it survives deletions between pages.
type serial int

func (s serial) position() int { return int(s) }

// page renders one page of items, which are in order of creation, and the marker of the next.
func page[T interface{ position() int }](c *Cloud, r *request, p pager, name string, items []T, render func(T) markup) (markup, *apiError) {
	size := p.usual
	if r.Has(p.size) {
		if size, _ = strconv.Atoi(r.Get(p.size)); size < 1 || size > p.most {
			return "", refuse("ValidationError", "%s must be from 1 to %d", p.size, p.most)
		}
	}
	if c.options.MaxPage > 0 {
		size = min(size, c.options.MaxPage)
	}
	if token := r.Get(p.token); token != "" {
		decoded, _ := base64.StdEncoding.DecodeString(token)
		from, err := strconv.Atoi(string(decoded))
		if err != nil {
			return "", refuse("ValidationError", "%s is not valid", p.token)
		}
		for len(items) > 0 && items[0].position() < from {
			items = items[1:]
		}
	}
	if len(items) <= size {
		return list(name, items, render), nil
	}
	marker := base64.StdEncoding.EncodeToString([]byte(strconv.Itoa(items[size].position())))
	return list(name, items[:size], render) + text(p.next, marker), nil
}

// pick keeps the items whose key is wanted, or all if none is. It also returns a wanted key that no item has.
func pick[T any](items []T, wanted []string, key func(T) string) (picked []T, missing string) {
	if len(wanted) == 0 {
		return items, ""
	}
	found := map[string]bool{}
	for _, w := range wanted {
		found[w] = false
	}
	for _, item := range items {
		if _, ok := found[key(item)]; ok {
			found[key(item)] = true
			picked = append(picked, item)
		}
	}
	for _, w := range wanted {
		if !found[w] {
			return picked, w
		}
	}
	return picked, ""
}

func where[T any](items []T, keep func(T) bool) (kept []T) {
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
