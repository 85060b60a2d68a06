// Package providers checks the model wires against the providers' official Go SDKs,
// with no call to a provider. Each SDK holds a conversation with a scripted server,
// which shows that the server's replies and streams are the provider's; toolmux then
// holds the same conversation, and must send the same requests.
package providers
