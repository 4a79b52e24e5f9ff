#include "redis/connection.hpp"

#include <array>

namespace hps::redis {

Connection::Connection(const Address& address, const RedisConfig& config, const TlsContext& tls)
    : node_(address.name()),
      has_password_(!config.password.empty()),
      transport_(address, config, tls),
      reader_(redisReaderCreate(), redisReaderFree) {
  if (!reader_) throw std::bad_alloc();
  if (has_password_) {
    queue({"AUTH", config.user, config.password});
    flush();
    const Reply reply = read_any();
    if (reply->type == REDIS_REPLY_ERROR) {
      // The server's own words may repeat what it was sent.
      if (string_of(*reply).rfind("ERR max number of clients", 0) == 0) throw Outage("too many clients");
      throw login_error();
    }
  }
  // By this name, `update --keep` sees that the table is still in use. A user who may not set it still reads.
  queue({"CLIENT", "SETNAME", config.tag});
  flush();
  read_any();
}

void Connection::queue(const Command& command) {
  std::vector<const char*> starts;
  std::vector<size_t> lengths;
  for (const std::string_view word : command) {
    starts.push_back(word.data());
    lengths.push_back(word.size());
  }
  char* formatted = nullptr;
  const auto bytes =
      redisFormatCommandArgv(&formatted, static_cast<int>(command.size()), starts.data(), lengths.data());
  if (bytes < 0) throw std::bad_alloc();
  const std::unique_ptr<char, void (*)(char*)> owner(formatted, redisFreeCommand);
  queued_.append(formatted, static_cast<size_t>(bytes));
}

void Connection::flush() {
  if (!queued_.empty()) transport_.send(queued_);
  queued_.clear();
}

Reply Connection::read() {
  Reply reply = read_any();
  refuse_error(*reply);
  return reply;
}

Reply Connection::read_or_redirection() {
  Reply reply = read_any();
  if (string_of(*reply).rfind("ASK ", 0) != 0) refuse_error(*reply);
  return reply;
}

Reply Connection::read_any() {
  std::array<char, 1 << 14> buffer;
  for (;;) {
    void* reply = nullptr;
    if (redisReaderGetReply(reader_.get(), &reply) != REDIS_OK)
      throw Outage("it doesn't speak as Redis does");
    if (reply) return {static_cast<redisReply*>(reply), freeReplyObject};
    const size_t got = transport_.receive(buffer.data(), buffer.size());
    if (redisReaderFeed(reader_.get(), buffer.data(), got) != REDIS_OK) throw std::bad_alloc();
  }
}

void Connection::refuse_error(const redisReply& reply) const {
  if (reply.type != REDIS_REPLY_ERROR) return;
  const std::string_view message = string_of(reply);
  const std::string_view code = message.substr(0, message.find(' '));
  // A client that hasn't logged in may send only short commands.
  if (code == "NOAUTH" || message.find("unauthenticated") != message.npos) throw login_error();
  // A user who may not follow a slot that is moving can still wait for it to arrive.
  if ((code == "NOPERM" && message.find("'asking'") == message.npos) || code == "WRONGTYPE") {
    throw Error("Redis at ", node_, " refused a command: ", message, ".");
  }
  if (message.find("cluster support disabled") != message.npos) {
    throw Error("Redis at ", node_, " is not a cluster. Start it with cluster-enabled yes.");
  }
  throw Outage(message);
}

Error Connection::login_error() const {
  return Error(
      "Redis at ", node_, has_password_ ? " refused the user or password" : " needs a password",
      ". Set HPS_REDIS_PASSWORD and HPS_REDIS_USER, or password and user_name in the volatile_db of ",
      "ps.json.");
}

}  // namespace hps::redis
