import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import javax.net.ssl.HttpsURLConnection;

class Fetch {
    public static void main(String[] arguments) throws Exception {
        var hello = (HttpsURLConnection) URI.create("https://a.test/hello").toURL().openConnection();
        System.out.println(new String(hello.getInputStream().readAllBytes()));

        var request = HttpRequest.newBuilder(URI.create("https://a.test/echo"))
                .POST(HttpRequest.BodyPublishers.ofString("sent"))
                .build();
        var echo = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
        System.out.println(echo.version() + " " + echo.body());
    }
}
