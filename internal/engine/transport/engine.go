// Package transport is the RoCE transport.
package transport
