import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Usage: java Agent.java [HEADER VALUE]... Sends one A2A message with each header, and prints the answers. */
public class Agent {
    private static final String MESSAGE = """
        {"jsonrpc": "2.0", "id": 1, "method": "SendMessage",
         "params": {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "from Java"}]}}}
        """;

    public static void main(String[] args) throws Exception {
        // With its defaults, the client also offers an upgrade to HTTP/2.
        var client = HttpClient.newHttpClient();
        for (int next = 0; next < args.length; next += 2) {
            var request = HttpRequest.newBuilder(URI.create("http://" + System.getenv("EGRESS_ADDRESS") + "/org-b/rpc"))
                .headers("Content-Type", "application/json", "A2A-Version", "1.0", args[next], args[next + 1])
                .POST(HttpRequest.BodyPublishers.ofString(MESSAGE))
                .build();
            var answer = client.send(request, HttpResponse.BodyHandlers.ofString());
            System.out.println(answer.statusCode() + " " + answer.body().replace("\n", ""));
        }
    }
}
