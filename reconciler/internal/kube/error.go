package kube

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// maxStatus bounds how much of a refusal is read.
const maxStatus = 64 << 10

// silenceError is a request without a whole answer. A write may have been made all the same.
type silenceError struct {
	server string
	cause  error
}

func (e *silenceError) Error() string {
	if errors.Is(e.cause, context.DeadlineExceeded) {
		return fmt.Sprintf("the API server %s has not answered in time", e.server)
	}
	cause := e.cause
	if wrapper := (*url.Error)(nil); errors.As(cause, &wrapper) {
		cause = wrapper.Err
	}
	return fmt.Sprintf("the API server %s cannot be reached: %v", e.server, cause)
}

func (e *silenceError) Unwrap() error { return e.cause }

// status is how the API server words a refusal.
type status struct {
	Kind    string `json:"kind"`
	Message string `json:"message"`
	Details struct {
		Name string `json:"name"`
	} `json:"details"`
}

// refusalError is an answer other than success.
type refusalError struct {
	server string
	code   int
	// status is zero unless the API server itself has answered. A proxy's page can echo the request's credentials.
	status status
}

func refusal(server string, response *http.Response) error {
	e := &refusalError{server: server, code: response.StatusCode}
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxStatus))
	if s, ok := protoStatus(body); ok || json.Unmarshal(body, &s) == nil && s.Kind == "Status" {
		e.status = s
	}
	return e
}

func (e *refusalError) Error() string {
	text := fmt.Sprintf("the API server %s answers %d %s", e.server, e.code, http.StatusText(e.code))
	if e.code == http.StatusUnauthorized {
		return text + ": it does not accept the kubeconfig's credentials"
	}
	if e.status.Message != "" {
		return fmt.Sprintf("%s: %.400s", text, strings.Join(strings.Fields(e.status.Message), " "))
	}
	return text
}

func refused(err error, code int) bool {
	var e *refusalError
	return errors.As(err, &e) && e.code == code
}

// absent is true only if the API server has said so of the object. A wrong path gets a 404 too, without a name.
func absent(err error) bool {
	var e *refusalError
	return errors.As(err, &e) && e.code == http.StatusNotFound && e.status.Details.Name != ""
}

func unintelligible(path string) error {
	return fmt.Errorf("the answer to %s is not that of a Kubernetes API server; check the kubeconfig's server", path)
}

// Transient reports whether a failure says nothing against the request, which may succeed later or
// may already have. It is false for a fault in the kubeconfig, the certificates or the permissions.
func Transient(err error) bool {
	var (
		silent    *silenceError
		untrusted *tls.CertificateVerificationError
		answer    *refusalError
	)
	if errors.As(err, &answer) {
		return answer.code == http.StatusConflict || answer.code == http.StatusGone ||
			answer.code == http.StatusTooManyRequests || answer.code >= http.StatusInternalServerError
	}
	return errors.As(err, &silent) && !errors.As(err, &untrusted)
}
