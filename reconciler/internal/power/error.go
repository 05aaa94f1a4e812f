package power

import (
	"context"
	"errors"
)

const (
	loginRemedy   = "Check the bmc's user and passwordFile, and that the account is not locked."
	silenceRemedy = "Check the address, and that the management host can reach the BMC. A BMC that hangs may need a reset."
)

// Error is a failure to read or switch the power. It holds no secret and no control character.
type Error struct {
	// BMC names what was asked, and Cause says what happened. Remedy is a sentence, or empty.
	BMC, Cause, Remedy string
	// ended is the context's error. No other error is wrapped, since its text might hold a password.
	ended error
}

func (e *Error) Error() string {
	if e.Remedy == "" {
		return e.BMC + ": " + e.Cause
	}
	return e.BMC + ": " + e.Cause + ". " + e.Remedy
}

// Unwrap returns the context's error, if the call outlasted its context.
func (e *Error) Unwrap() error { return e.ended }

// failure is a driver's error. It keeps Quorate's own words apart from the BMC's, which must be censored before they are shown.
type failure struct {
	cause, remedy string
	// said is whatever came from the BMC or a program. It may be of any length, and hold anything.
	said string
}

func (f *failure) Error() string { return f.cause }

func explain(ctx context.Context, bmc string, hidden secrets, err error) *Error {
	f, known := errors.AsType[*failure](err)
	switch {
	case known:
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		f = &failure{cause: "no answer in time", remedy: silenceRemedy}
	case ctx.Err() != nil:
		f = &failure{cause: "interrupted"}
	default:
		f = &failure{cause: "no answer", said: err.Error(), remedy: silenceRemedy}
	}
	e := &Error{BMC: bmc, Cause: f.cause, Remedy: f.remedy, ended: ctx.Err()}
	if said := hidden.censor(f.said); said != "" {
		e.Cause += ": " + said
	}
	return e
}
