import java.io.FileInputStream;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.List;
import javax.net.ssl.TrustManagerFactory;
import javax.net.ssl.X509TrustManager;

/** Counts the machine's roots that the default trust manager lacks. */
class Roots {
    public static void main(String[] arguments) throws Exception {
        var factory = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        factory.init((KeyStore) null);
        var trusted = List.of(((X509TrustManager) factory.getTrustManagers()[0]).getAcceptedIssuers());
        try (var bundle = new FileInputStream("machine.pem")) {
            var machine = CertificateFactory.getInstance("X.509").generateCertificates(bundle);
            System.out.println(machine.stream().filter(root -> !trusted.contains(root)).count() + " missing");
        }
    }
}
