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

// silenceError means that a request got no complete answer. If it was a write, that may have been made all the same.
type silenceError struct {
	server string
	cause  error
}

func (e *silenceError) Error() string {
	if errors.Is(e.cause, context.DeadlineExceeded) {
		return fmt.Sprintf("the API server %s has not answered in time", e.server)
	}
	cause := e.cause
	if wrapper, ok := errors.AsType[*url.Error](cause); ok {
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
	// status is zero unless the API server itself has answered. A proxy's error page is
	// never kept, because it can echo the request's credentials.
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
		return text + ": the server does not accept the kubeconfig's credentials"
	}
	if e.status.Message != "" {
		return fmt.Sprintf("%s: %.400s", text, strings.Join(strings.Fields(e.status.Message), " "))
	}
	return text
}

func refused(err error, code int) bool {
	e, ok := errors.AsType[*refusalError](err)
	return ok && e.code == code
}

// absent is true only if the API server has said that the named object does not exist. A wrong path also gets a 404, but without a name.
func absent(err error) bool {
	e, ok := errors.AsType[*refusalError](err)
	return ok && e.code == http.StatusNotFound && e.status.Details.Name != ""
}

func unintelligible(path string) error {
	return fmt.Errorf("the answer to %s is not that of a Kubernetes API server; check the kubeconfig's server", path)
}

// Transient reports whether a failure says nothing against the request, which may succeed later or
// may already have. It is false for a fault in the kubeconfig, the certificates or the permissions.
func Transient(err error) bool {
	if answer, ok := errors.AsType[*refusalError](err); ok {
		return answer.code == http.StatusConflict || answer.code == http.StatusGone ||
			answer.code == http.StatusTooManyRequests || answer.code >= http.StatusInternalServerError
	}
	return errors.As(err, new(*silenceError)) && !errors.As(err, new(*tls.CertificateVerificationError))
}
