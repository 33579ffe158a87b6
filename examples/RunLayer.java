import java.nio.file.Path;
import shunt.*;

/** Runs the first MoE layer of a checkpoint on four made-up tokens: java -cp shunt.jar RunLayer.java MODEL_DIR */
public final class RunLayer {
  public static void main(String[] arguments) {
    try (Context context = new Context(); // a Hopper GPU if there is one, else the CPU
        Checkpoint checkpoint = new Checkpoint(Path.of(arguments[0]))) {
      int index = checkpoint.info().firstMoeLayer();
      Moe.Desc desc = checkpoint.describe(index).maxTokens(4).dtype(DType.F32);
      float[] tokens = new float[4 * (int) desc.hidden];
      for (int i = 0; i < tokens.length; ++i) tokens[i] = i % 17 / 8f - 1;

      try (Layer layer = checkpoint.load(context, index); Moe moe = new Moe(context, desc);
          Buffer workspace = moe.allocateWorkspace(); Stream stream = new Stream(context);
          Buffer x = context.upload(tokens); Buffer y = context.allocate(x.bytes())) {
        moe.execute(layer, new Moe.Args(4, x, y), workspace, stream);
        stream.synchronize();
        moe.poll();
        float[] result = y.readFloats();
        System.out.println(
            context.info().name() + ": y[0] = " + result[0] + " " + result[1] + " " + result[2] + " ...");
      }
    }
  }
}
