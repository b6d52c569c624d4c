package elb

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
)

const (
	format = 1
	// maxStored leaves room in a ConfigMap. The other limits bound what decoding can allocate.
	maxStored  = 900 << 10
	maxDecoded = 8 << 20
	maxObjects = 40_000
	maxValues  = 400_000
)

// encode returns gzipped JSON. To stay within maxStored it gives up the addresses, which costs
// each drain more calls.
func (r *record) encode() []byte {
	r.Format = format
	data := r.compress()
	if len(data) <= maxStored {
		return data
	}
	for _, g := range r.Groups {
		if g.Addrs != nil {
			g.Addrs, g.TooManyAddrs = nil, true
		}
	}
	return r.compress()
}

func (r *record) compress() []byte {
	var data bytes.Buffer
	zipper := gzip.NewWriter(&data)
	// Neither can fail: the record is plain data, and the writer is memory.
	_ = json.NewEncoder(zipper).Encode(r)
	_ = zipper.Close()
	return data.Bytes()
}

// decode always returns a usable record. With an error it is empty.
func decode(data []byte) (*record, error) {
	if len(data) == 0 {
		return &record{}, nil
	}
	text, err := expand(data)
	if err != nil {
		return &record{}, err
	}
	rec := &record{}
	err = json.Unmarshal(text, rec)
	switch {
	case rec.Format != format && (err == nil || rec.Format != 0):
		err = fmt.Errorf("it has format %d, and this agent reads format %d", rec.Format, format)
	case slices.ContainsFunc(rec.Groups, func(g *group) bool { return g == nil || g.ID == "" }):
		err = errors.New("a group has no ID")
	}
	if err != nil {
		return &record{}, err
	}
	return rec, nil
}

func expand(data []byte) ([]byte, error) {
	zipped, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.LimitReader(zipped, maxDecoded+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxDecoded || bytes.Count(text, []byte("{")) > maxObjects || bytes.Count(text, []byte(",")) > maxValues {
		return nil, errors.New("it is too large once decompressed")
	}
	return text, nil
}
