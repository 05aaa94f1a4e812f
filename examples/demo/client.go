package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"
)

const (
	subnetKey = "/kubernetes.io/network.openshift.io/hostsubnets/w1"
	lastKey   = "/demo/last"
	lastValue = "written just before the disks were lost"
)

// ask decodes the answer, whatever its status.
func (d *demo) ask(method, url string, request, answer any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(d.ctx, 10*time.Second)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return err
	}
	return errors.Join(json.NewDecoder(response.Body).Decode(answer), response.Body.Close())
}

// reply has the fields of etcd's answers that the demo reads.
type reply struct {
	Header struct {
		Revision int64 `json:",string"`
	}
	KVs []struct{ Value []byte }
	// Message is that of an error.
	Message string
}

type request struct {
	Key      []byte `json:"key"`
	Value    []byte `json:"value,omitempty"`
	Revision int64  `json:"revision,omitempty"`
}

// kv asks cp1 through etcd's JSON gateway, so that the demo needs no etcdctl. It waits out an election.
func (d *demo) kv(verb string, r request) (answer reply, err error) {
	err = d.until("etcd to answer a "+verb, func() (bool, error) {
		answer = reply{}
		failure := d.ask(http.MethodPost, "http://"+loopback(d.ports["cp1"].client)+"/v3/kv/"+verb, r, &answer)
		return failure == nil && (answer.Message == "" || r.Revision != 0), nil
	})
	return answer, err
}

func (d *demo) deleteSubnet() error {
	fmt.Printf("\n%s  deleting %s\n", time.Now().Format(time.TimeOnly), subnetKey)
	began := time.Now()
	if _, err := d.kv("deleterange", request{Key: []byte(subnetKey)}); err != nil {
		return err
	}
	for time.Since(began) < patience {
		answer, err := d.kv("range", request{Key: []byte(subnetKey)})
		if err != nil {
			return err
		}
		if len(answer.KVs) > 0 {
			fmt.Printf("It is back after %d ms.\n", time.Since(began).Milliseconds())
			return nil
		}
		time.Sleep(2 * time.Millisecond)
	}
	return errors.New("the subnet of w1 has not come back")
}

// putKey returns once cp1 has applied the write.
func (d *demo) putKey() (revision int64, err error) {
	answer, err := d.kv("put", request{Key: []byte(lastKey), Value: []byte(lastValue)})
	return answer.Header.Revision, err
}

func (d *demo) showRelist(revision int64) error {
	now, err := d.kv("range", request{Key: []byte(lastKey)})
	if err != nil {
		return err
	}
	then, err := d.kv("range", request{Key: []byte(lastKey), Revision: revision})
	if err != nil {
		return err
	}
	d.check(strings.Contains(then.Message, "compacted"), fmt.Sprintf("A client that goes on from revision %d is told: %s.", revision, then.Message))
	d.check(len(now.KVs) == 1 && string(now.KVs[0].Value) == lastValue, fmt.Sprintf("It lists again, at revision %d, and finds %s: %q.", now.Header.Revision, lastKey, lastValue))
	return d.err
}
