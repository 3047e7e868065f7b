// Counts the machine's roots that Go does not trust.
package main

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"log"
	"os"
)

func main() {
	bundle, err := os.ReadFile("machine.pem")
	if err != nil {
		log.Fatal(err)
	}
	missing := 0
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		root, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			continue // Go never had this one.
		}
		// A bundle may hold a root that has expired.
		anyUse := []x509.ExtKeyUsage{x509.ExtKeyUsageAny}
		if _, err := root.Verify(x509.VerifyOptions{CurrentTime: root.NotBefore, KeyUsages: anyUse}); err != nil {
			missing++
		}
	}
	fmt.Println(missing, "missing")
}
